// Makes calls through an official TypeScript client, accepts every prompt, and prints what came back.
const { era, command, url, token, calls } = JSON.parse(process.argv[2]);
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

const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(
  url
    ? new http.StreamableHTTPClientTransport(new URL(url), { requestInit })
    : new stdio.StdioClientTransport({ command: command[0], args: command.slice(1) }),
);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, args] of calls) results.push(await client.callTool({ name, arguments: args }));
await client.close();
console.log(JSON.stringify({ tools, results, prompts }));
