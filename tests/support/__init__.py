"""What the tests share: the gateway as a process, clients, token issuers and a mock server."""
