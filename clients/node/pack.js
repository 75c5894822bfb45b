// node pack.js FOLDER [PLATFORM=]BINARY...
//
// Packs the npm package into FOLDER, with one more package for each binary. A platform is named as in `linux-x64` or
// `darwin-arm64`, and is this machine's by default. npm installs only the package that fits the user's machine.

import { execSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const here = dirname(fileURLToPath(import.meta.url));
const [destination, ...binaries] = process.argv.slice(2);
if (!destination || binaries.length === 0) {
  console.error("usage: node pack.js FOLDER [PLATFORM=]BINARY...");
  process.exit(2);
}

/**
 * Packs a package that has this manifest, the licences, and what `fill` puts into its folder.
 * @param {object} manifest
 * @param {(folder: string) => void} fill
 */
function pack(manifest, fill) {
  const folder = mkdtempSync(join(tmpdir(), "rollbook-pack-"));
  try {
    fill(folder);
    for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) cpSync(join(here, "../..", licence), join(folder, licence));
    writeFileSync(join(folder, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
    // On Windows only a shell can start npm. The variable keeps the path out of its command line.
    const env = { ...process.env, npm_config_pack_destination: resolve(destination) };
    execSync("npm pack --silent", { cwd: folder, env, stdio: "inherit" });
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

const main = JSON.parse(readFileSync(join(here, "package.json"), "utf8"));
const workspace = readFileSync(join(here, "../../Cargo.toml"), "utf8");
if (!workspace.includes(`\nversion = "${main.version}"\n`)) {
  console.error(`package.json has version ${main.version}, and Cargo.toml has another`);
  process.exit(2);
}
mkdirSync(destination, { recursive: true });
main.optionalDependencies = {};
for (const given of binaries) {
  const [, os = process.platform, cpu = process.arch, binary] = given.match(/^(?:(\w+)-(\w+)=)?(.*)$/s) ?? [];
  const name = `rollbook-${os}-${cpu}`;
  const description = `The rollbook command for ${os} on ${cpu}`;
  pack({ name, version: main.version, description, license: main.license, os: [os], cpu: [cpu] }, (folder) => {
    const program = join(folder, os === "win32" ? "rollbook.exe" : "rollbook");
    cpSync(binary, program, { dereference: true });
    chmodSync(program, 0o755);
  });
  main.optionalDependencies[name] = main.version;
}
pack(main, (folder) => {
  for (const part of ["bin", "src", "README.md"]) cpSync(join(here, part), join(folder, part), { recursive: true });
});
