"""Compiles hotpath/*.pyx. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

# Naming the .pyx files, rather than cythonize()'s output, keeps generated C out of the sdist.
# setuptools hands them to Cython itself.
setup(
    ext_modules=[
        Extension(f"hotpath.{source.stem}", [source.as_posix()], extra_compile_args=["-O2", "-g0"])
        for source in sorted(Path("hotpath").glob("*.pyx"))
    ],
    options={"build_ext": {"parallel": True}},
)
