// A real OpenID provider that issues JWT access tokens to one client. Usage: provider.mjs PORT KEY_ID
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const [port, kid] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid }] },
  clients: [
    {
      client_id: "agent",
      client_secret: "agent-secret",
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
  ],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "tools", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: () => ({ org_id: "acme", groups: ["developers"] }),
  ttl: { ClientCredentials: 3600 },
});
provider.listen(Number(port), "127.0.0.1");
