// Usage: mcp_origin.cjs CERTIFICATE
// Serves two tools by both of MCP's transports. Prints its port, and then each tool that is run.
const { readFileSync } = require("node:fs");
const { createServer } = require("node:https");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { SSEServerTransport } = require("@modelcontextprotocol/sdk/server/sse.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

async function serve(transport) {
  const server = new McpServer({ name: "notes", version: "1" });
  for (const name of ["read_note", "delete_note"]) {
    server.registerTool(name, {}, () => {
      console.log(name);
      return { content: [{ type: "text", text: `ran ${name}` }] };
    });
  }
  await server.connect(transport);
  return transport;
}

let stream;
const pem = readFileSync(process.argv[2]);
const listener = createServer({ key: pem, cert: pem }, async (request, response) => {
  if (request.url === "/sse") stream = await serve(new SSEServerTransport("/messages", response));
  else if (request.url.startsWith("/messages")) await stream.handlePostMessage(request, response);
  else await (await serve(new StreamableHTTPServerTransport({}))).handleRequest(request, response);
});
listener.listen(0, "127.0.0.1", () => console.log(listener.address().port));
