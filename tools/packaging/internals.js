/**
 * The files that may import a library's own files or patch its prototypes. Each says what that gains, and its library
 * is pinned to one version. ESLint refuses both anywhere else, and `test/internals.test.ts` notices when they move.
 */
export const internals = {
  "packages/client/src/built-in-kinds.ts": "@kubernetes/client-node",
  "packages/client/src/credentials/client-node.ts": "@kubernetes/client-node",
  "packages/client/src/fluent-client.ts": "kubernetes-fluent-client",
  "packages/client/src/http/undici.ts": "undici",
  "packages/compat/src/prom-client.ts": "prom-client",
  "packages/module/src/run/lazy-child.ts": "pino",
  "packages/module/src/run/wasm.ts": "node:v8",
  "packages/module/src/run/memory.ts": "node:v8",
};

/** V8's flags are its internals. */
const inside = /^(?:(node:v8)$|(?!node:|\.|keelson\/)((?:@[^/]+\/|(?!@))[^/]+)\/(?!package\.json$))/;

/** An ESLint rule. Its option is the one library, if any, that the file may reach into. */
export const noInternals = {
  meta: { schema: [{ type: "string" }] },
  create(context) {
    const [allowed] = context.options;
    const refuse = (node, what) =>
      context.report({ node, message: `${what} belongs in a file that tools/packaging/internals.js lists.` });
    const check = (node, source) => {
      if (node.importKind === "type" || node.exportKind === "type" || typeof source?.value !== "string") return;
      const [, builtIn, library = builtIn] = inside.exec(source.value) ?? [];
      if (library && library !== allowed) refuse(node, `Importing ${source.value}`);
    };
    const patching = node => allowed || refuse(node, "Patching a prototype");
    const prototype = 'MemberExpression[property.name="prototype"]';
    const changers = "/^(assign|defineProperty|defineProperties|set)$/";
    return {
      "ImportDeclaration, ImportExpression, ExportNamedDeclaration, ExportAllDeclaration": node =>
        check(node, node.source),
      'CallExpression:matches([callee.callee.name="createRequire"], [callee.callee.property.name="createRequire"])':
        node => check(node, node.arguments[0]),
      [`AssignmentExpression > MemberExpression.left > ${prototype}.object`]: patching,
      [`CallExpression[callee.property.name=${changers}] > ${prototype}.arguments:first-child`]: patching,
    };
  },
};
