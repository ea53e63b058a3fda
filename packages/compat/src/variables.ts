/** Reads one of Pepr's variables, or its twin, which wins: KEELSON_X for PEPR_X and for X. Empty counts as unset. */
export function readVariable(env: NodeJS.ProcessEnv, peprName: string): { name: string; value: string } | undefined {
  for (const name of [`KEELSON_${peprName.replace(/^PEPR_/, "")}`, peprName]) {
    const value = env[name];
    if (value) return { name, value };
  }
  return undefined;
}
