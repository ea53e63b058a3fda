import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { pages, root } from "./pages.js";

const prose = text => text.replace(/^```.*?^```$/gms, "");

const anchorsOf = text =>
  [...prose(text).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test("every link between pages leads to a file and a heading that exist", () => {
  const links = pages.flatMap(({ path, text }) =>
    [...prose(text).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(([link, file, anchor]) => ({
      link: `${path} ${link}`,
      target: file ? join(dirname(path), file) : path,
      anchor,
    })),
  );
  const broken = links.filter(({ target, anchor }) => {
    const page = pages.find(({ path }) => path === target);
    return !existsSync(root + target) || (anchor && !anchorsOf(page?.text ?? "").includes(anchor));
  });
  expect(links.length).toBeGreaterThan(0);
  expect(broken.map(({ link }) => link)).toEqual([]);
});
