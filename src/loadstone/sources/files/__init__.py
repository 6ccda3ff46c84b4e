"""The `file` source: files on disk, in a bucket or on an SFTP server."""
