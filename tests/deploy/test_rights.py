"""Runs under the roles of the generated stack, against a moto that checks signatures and rights.

moto judges the actions and resources of a role's policies for S3. It knows neither the bucket's policy nor KMS.
"""

import json
import re

import httpx
import pytest
from botocore.session import Session
from support.s3 import SECRET, running_s3

from loadstone.connections import Connections
from loadstone.errors import Failed
from loadstone.storage import locate
from loadstone.storage.bucket import CHUNK_BYTES
from loadstone.testing.project import FAILED

ACCOUNT = {"AWS::Partition": "aws", "AWS::Region": "us-east-1", "AWS::AccountId": "123456789012"}
NAMES = ACCOUNT | {"AWS::StackName": "team", "Bucket.Arn": "arn:aws:s3:::stack"}
OWN_BUCKET = {"Effect": "Allow", "Action": "s3:*", "Resource": ["arn:aws:s3:::own", "arn:aws:s3:::own/*"]}
PIPELINE = """
sources:
  sales: {file: "s3://stack/data/in/*.csv", only_new: true, columns: {amount: integer}, max_rejected: 1}
outputs:
  sales_table: {sql: from sales, mode: append}
  copy: {sql: from sales, file: "s3://stack/data/%s/{date}.parquet"}
"""


def resolved(value):
    """With CloudFormation's functions worked out."""
    if isinstance(value, list):
        return [*map(resolved, value)]
    if not isinstance(value, dict):
        return value
    if "Sub" in value:
        return re.sub(r"\$\{(.+?)\}", lambda found: NAMES[found[1]], value["Sub"])
    name = value.get("Ref") or value.get("GetAtt")
    return NAMES[name] if name else {key: resolved(each) for key, each in value.items()}


@pytest.fixture(scope="module")
def logins(stack):
    """The environment of each role's containers, in a stack whose WorkerPolicyArn opens the bucket `own`."""
    with running_s3() as server:
        login = {"endpoint_url": server.endpoint, "aws_access_key_id": "testing", "aws_secret_access_key": SECRET}
        iam, sts = (Session().create_client(name, "us-east-1", **login) for name in ("iam", "sts"))
        for bucket in ("stack", "own", "other"):
            server.client.create_bucket(Bucket=bucket)
        server.client.put_object(Bucket="stack", Key="data/in/a b.csv", Body=b"amount\n1\n2\nmuch\n")
        document = json.dumps({"Version": "2012-10-17", "Statement": [OWN_BUCKET]})
        own = iam.create_policy(PolicyName="own", PolicyDocument=document)["Policy"]["Arn"]
        found = {}
        for name in ("Worker", "Api", "Core"):
            role = stack["Resources"][f"{name}Role"]["Properties"]
            trust = json.dumps(resolved(role["AssumeRolePolicyDocument"]))
            arn = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
            for policy in resolved(role["Policies"]):
                document = json.dumps(policy["PolicyDocument"])
                iam.put_role_policy(RoleName=name, PolicyName=policy["PolicyName"], PolicyDocument=document)
            if "WorkerPolicyArn" in str(role.get("ManagedPolicyArns")):
                iam.attach_role_policy(RoleName=name, PolicyArn=own)
            keys = sts.assume_role(RoleArn=arn, RoleSessionName="task")["Credentials"]
            found[name] = {
                "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
                "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
                "AWS_SESSION_TOKEN": keys["SessionToken"],
                "AWS_ENDPOINT_URL": server.endpoint,
                "AWS_DEFAULT_REGION": "us-east-1",
            }
        # From here on, moto checks every request.
        httpx.post(f"{server.endpoint}/moto-api/reset-auth", content=b"0", trust_env=False).raise_for_status()
        yield found


@pytest.fixture
def become(logins, monkeypatch):
    def become(role, **changes):
        for name, value in (logins[role] | changes).items():
            monkeypatch.setenv(name, value)

    return become


def files(project):
    return locate("s3://stack", project.root, Connections()).file_system


@pytest.mark.parametrize("bucket", ["stack", "own"])
def test_a_worker_runs_a_pipeline_and_the_api_server_reports_it(project, become, bucket):
    project.write("loadstone.yaml", f"store: s3://{bucket}/store\n")
    project.pipeline(PIPELINE % bucket)
    become("Worker")
    assert [project.run()["status"] for _ in range(2)] == ["published", "unchanged"]
    assert project.rows("sales_table", "amount") == [("1",), ("2",)]
    assert len(files(project).find(f"stack/data/{bucket}/*.parquet")) == 1

    become("Api")
    project.call("report", "--output", "report.html")
    page = (project.root / "report.html").read_text()
    assert ("much" in page, "Access Denied" in page) == (True, False)
    with pytest.raises(Failed, match="cannot be written"):
        files(project).write(f"{bucket}/store/p/mark", b"")


def test_a_worker_may_upload_in_parts_and_delete(project, become):
    become("Worker")
    large = project.write("large", bytes(2 * CHUNK_BYTES + 1))
    files(project).put(large, "stack/store/large/file")
    assert [each.size for each in files(project).find("stack/store/large/*")] == [large.stat().st_size]
    files(project).remove("stack/store/large")
    assert files(project).find("stack/store/large/*") == []


@pytest.mark.parametrize(
    ("role", "store", "changes"),
    [
        ("Worker", "other/store", {}),
        ("Worker", "stack/elsewhere", {}),
        ("Core", "stack/store", {}),
        ("Worker", "stack/store", {"AWS_SECRET_ACCESS_KEY": "mistyped-key"}),
    ],
    ids=["another bucket", "another prefix", "another role", "a wrong signature"],
)
def test_a_run_without_the_right_fails_and_loads_nothing(project, become, role, store, changes):
    project.write("loadstone.yaml", f"store: s3://{store}\n")
    project.pipeline(PIPELINE % "refused")
    become(role, **changes)
    project.call("run", "p", code=FAILED, says=[f"s3://{store}", "cannot be"])
    assert not (project.root / "warehouse.duckdb").exists()
