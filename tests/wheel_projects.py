"""Small Python projects with compiled code, one for each kind of backend."""

MODULE = """\
#include <Python.h>
int answer(void);
static PyObject *get(PyObject *self, PyObject *unused) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"answer", get, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&module); }
"""
TEST = """\
import demo

def test_answer():
    assert demo.answer() == 42
    assert "site-packages" in demo.__file__
"""
COMMON = {
    "core.c": MODULE,
    "answer.c": "int answer(void) { return 42; }\n",
    "demo/__init__.py": "from demo._core import answer\n",
    # With this file, pytest puts the sources first on sys.path.
    "tests/__init__.py": "",
    "tests/test_demo.py": TEST,
    "README.md": "A demo.\n",
}
KERNEL = """\
#include <cuda_runtime.h>
__global__ void fill(int *value) { *value = 42; }
extern "C" int answer(void) {
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess && count > 1000) fill<<<1, 1>>>(nullptr);
    return 42;
}
"""


def pyproject(requirement, backend):
    return (
        f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n\n'
        '[project]\nname = "demo"\nversion = "0.1.0"\nreadme = "README.md"\n'
    )


def cmake_lists(languages="C", answer="answer.c", more=""):
    return (
        "cmake_minimum_required(VERSION 3.24)\n"
        f"project(${{SKBUILD_PROJECT_NAME}} VERSION 0.1.0 LANGUAGES {languages})\n"
        "find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)\n"
        f"python_add_library(_core MODULE WITH_SOABI core.c {answer})\n{more}"
        "install(TARGETS _core DESTINATION demo)\n"
    )


SCIKIT_BUILD = COMMON | {
    "pyproject.toml": pyproject("scikit-build-core", "scikit_build_core.build"),
    "CMakeLists.txt": cmake_lists(),
}
PROJECTS = {
    "scikit-build-core": SCIKIT_BUILD,
    "cuda": SCIKIT_BUILD | {
        "answer.cu": KERNEL,
        "CMakeLists.txt": cmake_lists("C CXX CUDA", "answer.cu", "set_target_properties(_core PROPERTIES CUDA_RUNTIME_LIBRARY Shared)\n"),
    },
    "meson-python": COMMON | {
        "pyproject.toml": pyproject("meson-python", "mesonpy"),
        "meson.build": (
            "project('demo', 'c', version: '0.1.0')\n"
            "py = import('python').find_installation(pure: false)\n"
            "py.extension_module('_core', 'core.c', 'answer.c', install: true, subdir: 'demo')\n"
            "py.install_sources('demo/__init__.py', subdir: 'demo')\n"
        ),
    },
    "setuptools": COMMON | {
        "pyproject.toml": pyproject("setuptools", "setuptools.build_meta"),
        "setup.py": (
            "from setuptools import Extension, setup\n"
            "setup(packages=['demo'], ext_modules=[Extension('demo._core', ['core.c', 'answer.c'])])\n"
        ),
    },
}  # fmt: skip
