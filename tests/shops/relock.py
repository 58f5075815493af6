"""`python -m tests.shops.relock` rewrites pins/package-lock.json after a change to pins/package.json.

Medusa's framework depends on a whole server, of which its Stripe provider loads a small part. So this installs it all,
loads the provider, and keeps only the packages that were loaded or that package.json names.
"""

import json
import shutil
import tempfile
from pathlib import Path

from tests.shops.published import NPM_OPTIONS, PINS, run

LOADED = "require('@medusajs/payment-stripe'); console.log(JSON.stringify(Object.keys(require.cache)))"


def pruned(packages, files):
    """A lock file's `packages`, less those that hold none of `files`, and less every mention of them."""
    kept = {"", *(f"node_modules/{name}" for name in packages[""]["dependencies"])}
    kept |= {max((path for path in packages if file.startswith(f"{path}/")), key=len) for file in files}

    def resolved(path, name):
        nearest = f"{path}/node_modules/{name}".lstrip("/")
        return nearest if nearest in packages or not path else resolved(path.rpartition("/node_modules/")[0], name)

    return {
        path: {
            key: {name: wanted for name, wanted in value.items() if resolved(path, name) in kept}
            if key in ("dependencies", "optionalDependencies")
            else value
            for key, value in package.items()
            if key in ("name", "version", "integrity", "dependencies", "optionalDependencies")
        }
        for path, package in packages.items()
        if path in kept
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        shutil.copy(PINS / "package.json", folder)
        run(folder, "npm", "install", *NPM_OPTIONS)
        files = [str(Path(file).relative_to(folder)) for file in json.loads(run(folder, "node", "--eval", LOADED))]
        lock = json.loads((folder / "package-lock.json").read_text())
    lock["packages"] = pruned(lock["packages"], files)
    (PINS / "package-lock.json").write_text(json.dumps(lock, indent=2) + "\n")
