"""Signs access tokens as an identity provider would."""

import json
import time
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from support.machine import replace_text

ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"]


class Key:
    """A signing key. Keys with the same name and type are the same key."""

    def __init__(self, name="first", algorithm="RS256"):
        self.name = name
        self.algorithm = algorithm
        self.private = _generate(name, "RSA" if algorithm[:2] in ("RS", "PS") else algorithm)

    def jwk(self):
        public = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.private.public_key(), as_dict=True)
        return public | {"kid": self.name, "alg": self.algorithm}

    def pem(self):
        return self.private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()

    def sign(self, claims, **header):
        return jwt.encode(claims, self.private, self.algorithm, {"kid": self.name, "typ": "at+jwt"} | header)


class Issuer:
    """An issuer whose keys the gateway reads from a file."""

    def __init__(self, jwks_file, audience, url="https://login.example.com"):
        self.jwks_file = jwks_file
        self.audience = audience
        self.url = url
        self.config = {"issuer": url, "jwks_file": str(jwks_file)}
        self.publish(Key())

    def publish(self, *keys):
        """Replaces the key set. Tokens are signed with the first key."""
        self.key = keys[0]
        replace_text(self.jwks_file, json.dumps({"keys": [key.jwk() for key in keys]}))

    def claims(self, **changes):
        """The claims of a good token. A change to None leaves that claim out."""
        now = int(time.time())
        usual = {"iss": self.url, "aud": self.audience, "iat": now, "exp": now + 3600}
        caller = {"sub": "alice", "tenant": "acme", "roles": ["support"], "client_id": "agent"}
        return {name: value for name, value in (usual | caller | changes).items() if value is not None}

    def token(self, **changes):
        return self.key.sign(self.claims(**changes))


@cache
def _generate(_name, kind):
    if kind == "RSA":
        return rsa.generate_private_key(65537, 2048)
    if kind == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    return ec.generate_private_key({"ES256": ec.SECP256R1(), "ES384": ec.SECP384R1()}[kind])
