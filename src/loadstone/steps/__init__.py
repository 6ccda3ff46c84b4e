"""The steps of a run, as plain functions that `loadstone run` and the DAG both call.

    begin -> extract (per source) -> validate -> transform -> load -> then

They share nothing but the store, so each can run in another process or on another machine.
"""
