"""What all SQL destinations share. Each is a `SqlDatabase` with a `Dialect` and a `Link`.

`publisher` takes a publication's changes one by one: it looks up the table, has `compiler` turn the change into the
plain `steps`, and hands those to the link, which runs them in turn or, for BigQuery, renders them as one script.
"""
