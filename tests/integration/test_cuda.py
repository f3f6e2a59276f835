"""Projects with .cu files. Nothing here needs a GPU."""

import json
import subprocess

import pytest

KERNEL = """\
#include <cstdio>
#include <cuda_fp16.h>
#include "sizes.h"
__global__ void add(float *to) { *to += ON_GPU; }
int fill(int count)
{
#ifndef __CUDA_ARCH__
#include "host.h"
#else
#define ON_HOST 0
#endif
#ifdef NEVER
    puts("never");
#endif
    int *slots = new int[4], version;
    for (int at = 0; at < count; at++)
        slots[at] = at;
    delete[] slots;
    cudaRuntimeGetVersion(&version);
    return printf("cuda %d, %d\\n", version, ON_HOST) < 0;
}
"""
SOURCES = {
    "kernel.cu": KERNEL,
    "sizes.h": "#define ON_GPU 1\n",
    "host.h": "#define ON_HOST 1\n",
    "main.cc": "int fill(int);\nint main() { return fill(4); }\n",
}
SYSTEMS = {
    "make": {
        "Makefile": (
            "NVCC = $(CUDA_HOME)/bin/nvcc -ccbin $(CXX) -gencode arch=compute_35,code=sm_35\n"
            "app: kernel.o main.o\n\t$(NVCC) -o $@ $^\nkernel.o: kernel.cu\n\t$(NVCC) -c $<\n"
            "check: app\n\t./app\ninstall: app\n\tinstall -D app $(PREFIX)/bin/app\n"
        )
    },
    "cmake": {
        "CMakeLists.txt": (
            "cmake_minimum_required(VERSION 3.24)\nproject(app CXX CUDA)\n"
            "add_executable(app kernel.cu main.cc)\ninstall(TARGETS app)\n"
            "enable_testing()\nadd_test(NAME app COMMAND app)\n"
        )
    },
    "meson": {
        "meson.build": (
            "project('app', 'cpp', 'cuda')\n"
            "test('app', executable('app', 'kernel.cu', 'main.cc', install: true))\n"
        )
    },
    "autotools": {
        "configure.ac": "AC_INIT([app], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CXX\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "Makefile.am": (
            "bin_PROGRAMS = app\nTESTS = app\napp_SOURCES = main.cc kernel.cu\n"
            "LIBS = -L$(CUDA_HOME)/lib64 -lcudart_static\n.cu.o:\n\tnvcc -c -o $@ $<\n"
        ),
    },
}  # fmt: skip


def project(checkout, system, settings="", cuda="13.0", jobs="unit: "):
    distro = "debian-12" if cuda < "13" else "debian-13"
    return checkout.write(SOURCES | SYSTEMS[system]).matrix(f"""
        axes: {{distro: {distro}, cuda: {cuda}}}
        settings: {{cuda-architectures: [80, 90], {settings}}}
        jobs: {{{jobs}}}
    """)


def installed(checkout):
    (path,) = checkout.path.glob(".pipelines/*/install/bin/app")
    return path


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("system", "cuda"),
    [("make", "13.0"), slow("cmake", "13.0"), slow("meson", "13.0"), slow("autotools", "13.0"), *(slow(s, "12.6") for s in SYSTEMS)],
)  # fmt: skip
def test_nvcc_is_a_compiler_like_the_others(checkout, system, cuda):
    project(checkout, system, cuda=cuda).write(
        {"sizes.h": f"#define ON_GPU 1 // {checkout.path}\n"}
    )
    build = checkout.json("ci").result()
    assert build["compiles"]["hits"] + build["compiles"]["misses"] == 2
    commands = json.loads(checkout.read(f".pipelines/{build['cell']}/compile_commands.json"))
    assert [each["arguments"][0] for each in commands if each["file"].endswith(".cu")] == ["nvcc"]
    assert [each["condition"] for each in checkout.json("untested").json["branches"]] == ["defined(NEVER)"]  # fmt: skip
    checkout.write({"main.cc": f"{SOURCES['main.cc']}// {checkout.path}\n"})
    assert checkout.json("build").result()["compiles"] == {"hits": 1, "misses": 1}
    checkout.write({"host.h": "#define ON_HOST 2\n"}).run("build")
    said = subprocess.run([installed(checkout)], capture_output=True, text=True).stdout
    assert said == f"cuda {cuda.replace('.', '0')}0, 2\n"


@pytest.mark.slow
def test_a_job_can_have_nvcc_in_a_cell_that_lacks_it(checkout):
    checkout.hello("""
        axes: {cuda: [13.0]}
        settings: {checks: {cuda: false}}
        jobs:
          kernel: {nvcc: true, run: nvcc -c "$SOURCE_DIR/extra/k.cu" && test -s k.o}
          plain: {run: '! command -v nvcc'}
    """).write({"extra/k.cu": "__global__ void k() {}\n"})
    assert [result["status"] for result in checkout.json("ci").results] == ["passed"] * 3


@pytest.mark.slow
def test_code_for_another_gpu_is_a_false_claim(checkout):
    project(checkout, "make").replace("Makefile", "$(NVCC) -c", "$(CUDA_HOME)/bin/.nvcc -arch=sm_80 -c")  # fmt: skip
    assert "kernel.o has no code for sm_90" in checkout.json("build", status=1).result()["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("system", ["make", "cmake"])
def test_the_hosts_code_gets_the_cells_instruments(checkout, system):
    project(checkout, system, "sanitize: [address, undefined], coverage: true").run("unit")
    assert checkout.json("report").json["coverage"]["files"].keys() >= {"kernel.cu", "main.cc"}
    checkout.replace("main.cc", "fill(4)", "fill(5)")
    (found,) = checkout.json("unit", status=1).result("unit")["findings"]
    assert (found["file"], found["line"]) == ("kernel.cu", 17)


@pytest.mark.parametrize("cuda", ["12.6", "13.0"])
@pytest.mark.slow
def test_stubs_are_for_linking_alone(checkout, cuda):
    checkout.write({
        "probe.c": "#include <cuda.h>\n#include <nvml.h>\nint probe(void) { return cuInit(0) + nvmlInit(); }\n",
        "main.c": "int probe(void);\nint main(void) { return probe(); }\n",
        "Makefile": (
            "app: libprobe.so\n\t$(CC) -o $@ main.c ./$< -L$(CUDA_HOME)/lib64 -lcudart_static\n"
            "libprobe.so:\n\t$(CC) -shared -fPIC -I$(CUDA_HOME)/include -o $@ probe.c -lcuda -lnvidia-ml\n"
        ),
    }).matrix(f"axes: {{cuda: {cuda}}}\nsettings: {{cuda-packages: nvml}}\njobs: {{start: {{run: ./app}}}}")  # fmt: skip
    cause = checkout.json("ci", status=1).result("start")["cause"]
    assert ("libcuda.so.1: cannot open" in cause["line"], "driver" in cause["hint"]) == (True, True)


@pytest.mark.slow
def test_a_maths_library_is_found_by_cmake(checkout):
    project(checkout, "cmake", "cuda-packages: [curand]")
    use = "find_package(CUDAToolkit REQUIRED)\ntarget_link_libraries(app CUDA::curand)\ninstall("
    checkout.replace("CMakeLists.txt", "install(", use)
    main = "#include <curand.h>\nint main() { int version; return curandGetVersion(&version); }\n"
    checkout.write({"main.cc": main}).run("unit")


@pytest.mark.slow
def test_compute_sanitizer_fails_a_run_in_which_it_saw_no_cuda(checkout):
    jobs = (
        "app: {compute-sanitizer: memcheck racecheck}, ls: {compute-sanitizer: memcheck, run: ls}"
    )
    done = project(checkout, "make", jobs=jobs).json("ci", status=1)
    assert "watched no CUDA program" in done.result("app")["cause"]["line"]
    assert done.result("ls")["reason"] == "compute-sanitizer watched no CUDA program"


def test_a_job_gets_its_devices_or_is_skipped(checkout):
    checkout.hello("""
        jobs:
          there: {devices: /dev/kmsg, run: test -c /dev/kmsg}
          absent: {devices: [/dev/no-such-fabric], run: 'true'}
    """)
    for _ in range(2):
        done = checkout.json("ci", status=3)
    assert (done.result("there")["status"], done.result("there")["cached"]) == ("passed", False)
    assert "asks for /dev/no-such-fabric" in done.result("absent")["reason"]


@pytest.mark.slow
def test_nvccs_rarer_spellings_are_neither_cached_wrongly_nor_refused(checkout):
    rules = (
        "all:\n\tnvcc --options-file=options -c coverage_map.cu\n\tnvcc -arch=sm_80 -cubin coverage_map.cu\n"
        "\tmkdir a\n\tnvcc -odir a -c coverage_map.cu\n\tnvcc --output-file a/b.o -c coverage_map.cu\n"
        "\tls a/coverage_map.o a/b.o\n"
    )  # fmt: skip
    project(checkout, "make").write(
        {"Makefile": rules, "options": "-O1", "coverage_map.cu": "__global__ void k() { int unused; }"}
    )  # fmt: skip
    cell = checkout.json("build").result()["cell"]
    assert "coverage_map.cu" in checkout.read(f".pipelines/{cell}/compile_commands.json")
    checkout.write({"options": "-Werror all-warnings"}).run("build", status=1)
