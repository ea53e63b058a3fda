import { Client, type Logger } from "@keelson/client";
import { Replicator } from "./replicator.js";

const [source, ...extra] = process.argv.slice(2);
if (!source || source.startsWith("-") || extra.length > 0) {
  console.error("Usage: node dist/main.js SOURCE_NAMESPACE");
  process.exit(2);
}

function print(fields: object, message: string): void {
  console.log(
    JSON.stringify({ message, ...fields }, (_key, value) => (value instanceof Error ? value.message : value)),
  );
}
const logger: Logger = { debug() {}, info: print, warn: print, error: print };

const replicator = new Replicator({ client: new Client({ fieldManager: "replicator" }), source, logger });
let stopping = false;
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => {
    stopping = true;
    void replicator.stop();
  });
}
try {
  await replicator.start();
  logger.info({ source }, "Ready");
} catch (error) {
  if (!stopping) throw error;
}
