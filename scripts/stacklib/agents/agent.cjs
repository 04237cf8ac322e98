// Two runs of a scripted agent on the Node SDK, one stuck and one healthy.
// Sends where the OTEL_EXPORTER_OTLP_* variables say, and prints the two trace ids as JSON.
const { setTimeout: sleep } = require("node:timers/promises");
const { trace } = require("@opentelemetry/api");
const { NodeSDK } = require("@opentelemetry/sdk-node");

// Without `autoDetectResources: false`, the host's name and the command line are sent too.
const sdk = new NodeSDK({ serviceName: "node-agent", autoDetectResources: false });
sdk.start();
const tracer = trace.getTracer("example");

function run(searches) {
  const attributes = { "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support" };
  return tracer.startActiveSpan("invoke_agent support", { attributes }, async (root) => {
    for (const [query, result] of searches) {
      const span = tracer.startSpan("execute_tool search");
      span.setAttributes({
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.arguments": JSON.stringify({ query }),
        "gen_ai.tool.call.result": result,
      });
      await sleep(5);
      span.end();
    }
    root.end();
    return root.spanContext().traceId;
  });
}

async function main() {
  const looping = await run(Array(8).fill(["refund policy", "no matches"]));
  const healthy = await run([
    ["refund policy", "Refunds take five days and need an order number."],
    ["order 1042", "One kettle, delivered on Monday."],
    ["return address", "Parcels go to the warehouse in Leeds."],
  ]);
  await sdk.shutdown();
  console.log(JSON.stringify({ looping, healthy }));
}

main();
