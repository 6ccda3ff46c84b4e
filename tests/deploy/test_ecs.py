"""What `deploy ecs` writes. No AWS account sees it here, and the script meets only stand-ins for `aws` and `docker`."""

import os
import re
import subprocess

import pytest
from cryptography.fernet import Fernet
from support.standins import standin

from loadstone.testing.project import INVALID

PRIVATE = [{"Ref": "PrivateSubnet0"}, {"Ref": "PrivateSubnet1"}]
LARGEST_TEMPLATES = {"uploads.yaml": 51_200, "stack.yaml": 1_000_000}
"""The first makes the bucket through which the second is sent."""


def of_type(stack, kind):
    found = {name: it.get("Properties") for name, it in stack["Resources"].items() if it["Type"] == f"AWS::{kind}"}
    assert found
    return found


def properties(stack, name):
    return stack["Resources"][name]["Properties"]


def containers(stack):
    return {name: task["ContainerDefinitions"][0] for name, task in of_type(stack, "ECS::TaskDefinition").items()}


def rights(stack, role):
    [policy] = properties(stack, role)["Policies"]
    statements = [it for it in policy["PolicyDocument"]["Statement"] if it["Effect"] == "Allow"]
    return [(action, resource) for it in statements for action in it["Action"] for resource in it["Resource"]]


def test_cfn_lint_passes_it(ecs_project):
    limits = {ecs_project.root / "deploy/ecs" / name: limit for name, limit in LARGEST_TEMPLATES.items()}
    command = [standin("linters", "cfn-lint"), "--regions", "us-east-1", "--template", *limits]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert all(template.stat().st_size <= limit for template, limit in limits.items())


def test_services_and_databases_are_private_and_encrypted(stack):
    for service in of_type(stack, "ECS::Service").values():
        network = service["NetworkConfiguration"]["AwsvpcConfiguration"]
        assert (service["LaunchType"], network["AssignPublicIp"], network["Subnets"]) == (
            "FARGATE",
            "DISABLED",
            PRIVATE,
        )
    assert (
        properties(stack, "DatabaseSubnets")["SubnetIds"] == properties(stack, "BrokerSubnets")["SubnetIds"] == PRIVATE
    )
    assert [it["RouteTableId"] for it in of_type(stack, "EC2::Route").values() if "GatewayId" in it] == [
        {"Ref": "PublicRoutes"}
    ]
    database, broker = properties(stack, "Database"), properties(stack, "Broker")
    assert (database["PubliclyAccessible"], database["StorageEncrypted"]) == (False, True)
    assert (broker["TransitEncryptionEnabled"], broker["AtRestEncryptionEnabled"]) == (True, True)
    assert properties(stack, "ApiTargets")["TargetType"] == "ip"


def test_the_bucket_is_private_and_encrypted(stack):
    bucket = properties(stack, "Bucket")
    assert list(bucket["PublicAccessBlockConfiguration"].values()) == [True] * 4
    assert "AES256" in str(bucket["BucketEncryption"])
    [statement] = properties(stack, "BucketPolicy")["PolicyDocument"]["Statement"]
    assert (statement["Effect"], statement["Condition"]) == ("Deny", {"Bool": {"aws:SecureTransport": "false"}})


def test_the_ui_is_behind_https_and_a_required_list_of_addresses(stack):
    [listener] = of_type(stack, "ElasticLoadBalancingV2::Listener").values()
    assert (listener["Protocol"], listener["Port"]) == ("HTTPS", 443)
    assert properties(stack, "NoTaskApiFromOutside")["Conditions"][0]["Values"] == ["/execution*"]
    allowed = stack["Parameters"]["AllowedAddresses"]
    assert "Default" not in allowed
    rules = [it for it in of_type(stack, "EC2::SecurityGroupIngress").values() if "SourceSecurityGroupId" not in it]
    assert {(it["GroupId"]["Ref"], it["FromPort"], it["ToPort"]) for it in rules} == {("BalancerGroup", 443, 443)}
    assert [it["CidrIp"]["Select"][0] for it in rules if "${AllowedAddresses}" in str(it)] == [*range(len(rules))]
    most = ",".join(["203.0.113.0/24"] * len(rules))
    given = ["198.51.100.7/32", most, f"{most},10.0.0.0/8", "", "0.0.0.0/0", "10.0.0.0/8,0.0.0.0/1", "198.51.100.7"]
    assert [each for each in given if re.fullmatch(allowed["AllowedPattern"], each)] == given[:2]


def test_security_groups_let_in_only_what_is_needed(stack):
    rules = [it for it in of_type(stack, "EC2::SecurityGroupIngress").values() if "SourceSecurityGroupId" in it]
    names = [(it["SourceSecurityGroupId"]["Ref"], it["GroupId"]["Ref"], it["FromPort"], it["ToPort"]) for it in rules]
    assert set(names) == {
        *((f"{each}Group", "ApiGroup", 8080, 8080) for each in ("Balancer", "Worker")),
        *((f"{each}Group", "DatabaseGroup", 5432, 5432) for each in ("Api", "Core", "Worker")),
        *((f"{each}Group", "BrokerGroup", 6379, 6379) for each in ("Core", "Worker")),
        ("ApiGroup", "WorkerGroup", 8793, 8794),
    }
    groups = of_type(stack, "EC2::SecurityGroup")
    assert not any("SecurityGroupIngress" in each for each in groups.values())
    anywhere = {"IpProtocol": "-1", "CidrIp": "0.0.0.0/0"}
    assert [name for name, each in groups.items() if anywhere in each["SecurityGroupEgress"]] == ["WorkerGroup"]


@pytest.mark.parametrize("port", [443, 5432, 5439, 6543])
def test_the_report_reaches_a_warehouse_outside_the_stack(stack, port):
    [rule] = of_type(stack, "EC2::SecurityGroup")["ApiGroup"]["SecurityGroupEgress"]
    assert rule["CidrIp"] == "0.0.0.0/0"
    assert rule["FromPort"] <= port <= rule["ToPort"]


def test_roles_have_the_least_rights(stack):
    roles = {name: rights(stack, name) for name in of_type(stack, "IAM::Role")}
    granted = [right for each in roles.values() for right in each]
    assert not any("*" in action for action, _ in granted)
    assert {action for action, resource in granted if resource == "*"} == {"ecr:GetAuthorizationToken"}
    assert [name for name, each in roles.items() if "s3:PutObject" in dict(each)] == ["WorkerRole"]
    for name, container in containers(stack).items():
        starter = properties(stack, name)["ExecutionRoleArn"]["GetAtt"].removesuffix(".Arn")
        readable = [resource["Ref"] for action, resource in roles[starter] if action.startswith("secretsmanager")]
        assert sorted(readable) == sorted(each["ValueFrom"]["Ref"] for each in container["Secrets"])


def test_no_secret_is_written_and_every_variable_has_a_value(stack):
    secrets = of_type(stack, "SecretsManager::Secret")
    assert [name for name, each in secrets.items() if "GenerateSecretString" not in each] == ["Settings"]
    for value in (properties(stack, "Database")["MasterUserPassword"], properties(stack, "Broker")["AuthToken"]):
        assert value["Sub"].startswith("{{resolve:secretsmanager:")
    for container in containers(stack).values():
        plain = {each["Name"]: each["Value"] for each in container["Environment"]}
        assert len(plain) == len(container["Environment"])
        assert set(re.findall(r"\$(\w+)", str(plain))) <= {*plain, *(each["Name"] for each in container["Secrets"])}
        assert plain["AIRFLOW__SECRETS__BACKEND"].endswith(".SecretsManagerBackend")
    seed = "z" * secrets["FernetKey"]["GenerateSecretString"]["PasswordLength"]
    key = Fernet(plain["AIRFLOW__CORE__FERNET_KEY"].replace("$LOADSTONE_FERNET_KEY", seed))
    assert key.decrypt(key.encrypt(b"kept")) == b"kept"


def test_deleting_the_stack_keeps_the_data(stack):
    kept = ("Bucket", "DatabasePassword", "WarehousePassword", "FernetKey", "Settings", "Repository", "LogGroup")
    for name, policy in {"Database": "Snapshot", **dict.fromkeys(kept, "Retain")}.items():
        assert stack["Resources"][name]["DeletionPolicy"] == stack["Resources"][name]["UpdateReplacePolicy"] == policy


def test_a_customers_key_opens_only_the_stacks_secrets(stack):
    for role in ("CoreRole", "ApiRole", "WorkerRole"):
        [policy] = properties(stack, role)["Policies"]
        [decrypt] = [it for it in policy["PolicyDocument"]["Statement"] if it.get("Action") == ["kms:Decrypt"]]
        secrets = dict(rights(stack, role))["secretsmanager:GetSecretValue"]
        assert decrypt["Condition"]["StringLike"]["kms:EncryptionContext:SecretARN"] == secrets


def run_script(project, folder, built_for="amd64", migration_code=0):
    """The script's result, and the commands that it gave."""
    log = folder / "calls"
    for name, answer in (("aws", migration_code), ("docker", built_for)):
        (folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >> "{log}"\necho {answer}\n')
        (folder / name).chmod(0o755)
    script = ["sh", project.root / "deploy/ecs/deploy.sh", "team", "Workers=3"]
    environment = {"PATH": f"{folder}{os.pathsep}{os.defpath}"}
    return subprocess.run(script, env=environment, capture_output=True, check=False), log.read_text()


@pytest.mark.parametrize(("built_for", "processor"), [("amd64", "X86_64"), ("arm64", "ARM64")])
def test_each_task_runs_on_the_processor_that_its_image_was_built_for(
    ecs_project, stack, tmp_path, built_for, processor
):
    _, calls = run_script(ecs_project, tmp_path, built_for)
    assert "docker build --provenance=false" in calls
    assert "--platform" not in calls
    for name, task in of_type(stack, "ECS::TaskDefinition").items():
        [tag] = re.findall(r"\{(\w+Tag)\}", containers(stack)[name]["Image"]["Sub"])
        parameter = task["RuntimePlatform"]["CpuArchitecture"]["Ref"]
        assert re.search(rf"stack.yaml --s3-bucket .* {tag}=\S+ {parameter}={processor}\b", calls)


def test_an_image_that_fargate_cannot_run_changes_no_stack(ecs_project, tmp_path):
    done, calls = run_script(ecs_project, tmp_path, "riscv64")
    assert (done.returncode, "aws " in calls) == (1, False)


@pytest.mark.parametrize("migration_code", [0, 1])
def test_the_script_moves_the_services_only_after_the_migration(ecs_project, stack, tmp_path, migration_code):
    done, calls = run_script(ecs_project, tmp_path, migration_code=migration_code)
    steps = re.findall(r"docker build|MigrationTag=.* Workers=3|docker push|run-task|ImageTag", calls)
    expected = ["docker build", "MigrationTag", "docker push", "run-task", "ImageTag"]
    assert (done.returncode, [each.partition("=")[0] for each in steps]) == (
        migration_code,
        expected[: 5 - migration_code],
    )
    assert set(re.findall(r"OutputKey=='(\w+)'", calls)) <= set(stack["Outputs"])


def test_a_local_store_is_refused(project):
    project.write("loadstone.yaml", "store: state\n")
    project.call("deploy", "ecs", code=INVALID, says=["share no disk"])
    assert not (project.root / "deploy").exists()


def test_it_names_the_pipelines_that_will_be_refused(project):
    project.pipeline("sources:\n  rows: {file: s3://b/*.csv}\noutputs:\n  t: {sql: from rows}\n", "remote")
    project.pipeline("sources:\n  rows: {file: data/*.csv}\noutputs:\n  u: {sql: from rows}\n", "local")
    assert (
        project.call("deploy", "ecs", says=["local.yaml:2: Runs on Fargate will be refused"]).err.count("warning") == 1
    )
