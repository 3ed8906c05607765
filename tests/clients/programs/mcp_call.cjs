// Usage: mcp_call.cjs URL TOOL...
// Calls each tool in one session, and prints its result or the error that was thrown.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { SSEClientTransport } = require("@modelcontextprotocol/sdk/client/sse.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main(url, ...tools) {
  const Transport = url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
  const client = new Client({ name: "agent", version: "1" });
  await client.connect(new Transport(new URL(url)));
  await client.listTools();
  for (const name of tools) {
    const result = await client.callTool({ name }).catch((error) => ({ thrown: error.message }));
    console.log(JSON.stringify(result));
  }
  await client.close();
}

main(...process.argv.slice(2));
