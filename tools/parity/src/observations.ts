/** What one framework did, by the name of each observation. */
export type Observations = Record<string, unknown>;

/** What a module has reported through modules/probe.js. Its other output is skipped. */
export function reported(output: string): Observations {
  const observations: Observations = {};
  for (const line of output.match(/^\{"(observed|appended)":.*(?=\n)/gm) ?? []) {
    const { observed, appended, value } = JSON.parse(line) as { observed?: string; appended: string; value: unknown };
    if (observed === undefined) ((observations[appended] ??= []) as unknown[]).push(value);
    else observations[observed] = value;
  }
  return observations;
}

/** Replaces what no two runs share: uids, times, versions, and the record of who wrote each field. */
export function steady(observations: Observations): Observations {
  const text = JSON.stringify(observations, (key, value: unknown) => {
    if (key === "managedFields") return undefined;
    if (key === "resourceVersion") return "<version>";
    if (typeof value !== "string") return value;
    return value
      .replace(/\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b/g, "<uid>")
      .replace(/\b\d{4}-\d\d-\d\dT[\d:.]+Z/g, "<time>");
  });
  return JSON.parse(text.replace(/"\d{13}":/g, '"<epoch>":')) as Observations;
}
