// Makes calls through an official TypeScript client, accepts every prompt, and prints what came back.
// Over HTTP it sends `token`, or gets its own tokens from `issuer` with OAuth.
const { era, command, url, token, issuer, calls } = JSON.parse(process.argv[2]);
const prompts = [];
const accept = async (request) => (prompts.push(request.params.message), { action: "accept", content: {} });
const [about, capabilities] = [{ name: "test", version: "1" }, { elicitation: { form: {} } }];

let client, stdio, http;
if (era === "legacy") {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  stdio = await import("@modelcontextprotocol/sdk/client/stdio.js");
  http = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  client = new Client(about, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, accept);
} else {
  stdio = await import("@modelcontextprotocol/client/stdio");
  http = await import("@modelcontextprotocol/client");
  client = new http.Client(about, { capabilities, versionNegotiation: { mode: { pin: "2026-07-28" } } });
  client.setRequestHandler("elicitation/create", accept);
}

let tokens, verifier, code;
const authProvider = {
  redirectUrl: "http://127.0.0.1/callback",
  clientMetadata: { redirect_uris: ["http://127.0.0.1/callback"] },
  clientInformation: () => ({ client_id: "test", issuer }),
  tokens: () => tokens,
  saveTokens: (saved) => void (tokens = saved),
  codeVerifier: () => verifier,
  saveCodeVerifier: (saved) => void (verifier = saved),
  redirectToAuthorization: (address) => void (code = address.searchParams.get("scope")),
};
const httpOptions = issuer ? { authProvider } : { requestInit: { headers: { Authorization: `Bearer ${token}` } } };

let transport;
function connect() {
  transport = url
    ? new http.StreamableHTTPClientTransport(new URL(url), httpOptions)
    : new stdio.StdioClientTransport({ command: command[0], args: command.slice(1) });
  return client.connect(transport);
}

// Repeats a request once if it sent the user to sign in, as a host does when the browser comes back.
async function signingIn(request) {
  code = undefined;
  try {
    return await request();
  } catch (error) {
    if (!code) throw error;
    await transport.finishAuth(code);
    return request();
  }
}

await signingIn(connect);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, args] of calls) results.push(await signingIn(() => client.callTool({ name, arguments: args })));
await client.close();
console.log(JSON.stringify({ tools, results, prompts }));
