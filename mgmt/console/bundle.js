// Bundles the console into a C file, which defines what console.h declares.
//
//   node bundle.js OUTPUT.c
import { createHash } from "node:crypto"
import { readFileSync, writeFileSync } from "node:fs"
import { basename, dirname, extname } from "node:path"
import { argv } from "node:process"
import { fileURLToPath } from "node:url"
import { buildSync } from "esbuild"

const here = dirname(fileURLToPath(import.meta.url))
const types = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml" }

const { outputFiles } = buildSync({
  absWorkingDir: here,
  entryPoints: [
    { in: "src/main.tsx", out: "console" },
    { in: "src/style.css", out: "console" },
  ],
  outdir: "out",
  bundle: true,
  minify: true,
  target: "es2022",
  write: false,
})
const files = [
  ...["index.html", "icon.svg"].map((name) => ({ name, contents: readFileSync(`${here}/src/${name}`) })),
  ...outputFiles.map(({ path, contents }) => ({ name: basename(path), contents })),
]

const array = ({ contents }, index) => `static const uint8_t file_${index}[] = {${contents.join(",")}};\n`

function row({ name, contents }, index) {
  const tag = createHash("sha256").update(contents).digest("hex").slice(0, 16)
  const data = `{file_${index}, ${contents.length}}`
  return `    {"${name}", "${types[extname(name)]}; charset=utf-8", "\\"${tag}\\"", ${data}},\n`
}

writeFileSync(
  argv[2],
  `#include "mgmt/console/console.h"
${files.map(array).join("")}
const struct console_file console_files[] = {
${files.map(row).join("")}    {0},
};
`,
)
