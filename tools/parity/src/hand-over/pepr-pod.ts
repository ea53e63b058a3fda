import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { writeKubeconfig } from "@keelson/control-plane";
import { prepareCluster, writeModule } from "../../../bench/src/contenders.js";
import { Program } from "../../../bench/src/program.js";
import type { Stage } from "../stage.js";

interface PodSpec {
  serviceAccountName: string;
  containers: [{ env: { name: string; value: string }[]; args: string[] }];
}

const core = "/api/v1/namespaces/pepr-system";

/**
 * Starts a replica of one of Pepr's Deployments: the bundle, certificate and path in its Secrets, with its variables and
 * its ServiceAccount's token. Pepr's launcher works only in Pepr's image, so this does its jobs, the store's CRD
 * among them.
 */
export async function startPeprPod(stage: Stage, deployment: string): Promise<Program> {
  const { api, cluster } = stage;
  await prepareCluster(cluster);
  const spec: PodSpec = (await api("GET", `/apis/apps/v1/namespaces/pepr-system/deployments/${deployment}`)).spec
    .template.spec;
  const {
    serviceAccountName: module,
    containers: [{ env, args }],
  } = spec;
  const secret = async (name: string, key: string): Promise<Buffer> =>
    Buffer.from((await api("GET", `${core}/secrets/${module}-${name}`)).data[key], "base64");

  const directory = await writeModule("pepr", cluster, {
    "module.cjs": String(gunzipSync(await secret("module", `module-${args.at(-1)}.js.gz`))),
    "tls.crt": String(await secret("tls", "tls.crt")),
    "tls.key": String(await secret("tls", "tls.key")),
  });
  const { token } = (await api("POST", `${core}/serviceaccounts/${module}/token`, { spec: {} })).status;
  const kubeconfig = join(directory, "kubeconfig");
  await writeKubeconfig(kubeconfig, { ...cluster, token });
  const pod = new Program({
    ...{ cluster: { ...cluster, kubeconfig }, directory, entry: "module.cjs" },
    env: {
      ...Object.fromEntries(env.map(({ name, value }) => [name, value])),
      ...{
        SSL_CERT_PATH: "tls.crt",
        SSL_KEY_PATH: "tls.key",
        PEPR_API_PATH: String(await secret("api-path", "value")),
      },
    },
  });
  stage.defer(() => pod.stop("SIGKILL"));
  void pod.exited.then(code => {
    if (code !== null) console.error(`${deployment} ended with code ${code}:\n${pod.output().slice(-2000)}`);
  });
  return pod;
}
