// A server on the TypeScript SDK: `sdk_server.mjs [PORT]` serves stdio, or streamable HTTP with sessions.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const cut = "Done \u{1F600}".slice(0, -1); // what truncating by length does to an emoji
const inputSchema = { type: "object", properties: { text: { type: "string" } } };

function build() {
  const server = new Server({ name: "typescript", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler(ListToolsRequestSchema, () => ({
    tools: ["echo", "cut", "structure"].map((name) => ({ name, description: cut, inputSchema })),
  }));
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
    if (params.name === "structure") return { structuredContent: { id: 7 } };
    return { content: [{ type: "text", text: params.name === "cut" ? cut : params.arguments.text }] };
  });
  return server;
}

const port = Number(process.argv[2]);
if (port) {
  const sessions = new Map();
  createServer(async (request, response) => {
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      // A new transport answers 400 to anything but `initialize`, as it does to a session from before a restart.
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
      });
      await build().connect(transport);
    }
    await transport.handleRequest(request, response);
  }).listen(port, "127.0.0.1");
} else {
  await build().connect(new StdioServerTransport());
}
