export const root: string;
export function run(cwd: string, command: string[], env: NodeJS.ProcessEnv): Promise<string>;
export function pack(directory: string): Promise<Record<string, string>>;
export function publishToGit(directory: string): Promise<string>;
