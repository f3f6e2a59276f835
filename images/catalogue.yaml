# What the toolkit knows of distros, packages and CUDA. A project adds or replaces entries in its
# own images/catalogue.yaml, beside matrix.yaml. docs/images.md describes the keys.

distros:
  debian-13:
    image: debian:13
    family: apt
    glibc: 2.41
    os-release: {id: debian, version: 13}
    aliases: [trixie, debian-trixie]
    suite: trixie
    compilers:
      gcc: {default: 14, versions: [12, 13, 14]}
      clang: {default: 19, versions: [17, 18, 19]}
  debian-12:
    image: debian:12
    family: apt
    glibc: 2.36
    os-release: {id: debian, version: 12}
    aliases: [bookworm, debian-bookworm]
    suite: bookworm
    compilers:
      gcc: {default: 12, versions: [11, 12]}
      clang:
        default: 14
        versions: [13, 14, 15, 16, 19, 22]
        packages-of: {13: clang-13, 15: clang-15}  # the sanitizers' runtime comes with these
  ubuntu-26.04:
    image: ubuntu:26.04
    family: apt
    glibc: 2.43
    os-release: {id: ubuntu, version: 26.04}
    aliases: [resolute, ubuntu-resolute]
    compilers:
      gcc: {default: 15, versions: [11, 12, 13, 14, 15, 16]}
      clang: {default: 21, versions: [17, 18, 19, 20, 21, 22], from-makers: [23]}
  ubuntu-24.04:
    image: ubuntu:24.04
    family: apt
    glibc: 2.39
    os-release: {id: ubuntu, version: 24.04}
    aliases: [noble, ubuntu-noble]
    compilers:
      gcc: {default: 13, versions: [9, 10, 11, 12, 13, 14], from-makers: [15, 16]}
      clang: {default: 18, versions: [14, 15, 16, 17, 18, 19, 20], from-makers: [21, 22, 23]}
  ubuntu-22.04:
    image: ubuntu:22.04
    family: apt
    glibc: 2.35
    os-release: {id: ubuntu, version: 22.04}
    aliases: [jammy, ubuntu-jammy]
    compilers:
      gcc: {default: 11, versions: [9, 10, 11, 12], from-makers: [13]}
      clang:
        default: 14
        versions: [11, 12, 13, 14, 15]
        from-makers: [16, 17, 18, 19, 20, 21, 22]
        packages: ["clang-{version}"]  # the sanitizers' runtime comes with it
  amazonlinux-2023:
    image: amazonlinux:2023
    family: dnf
    glibc: 2.34
    os-release: {id: amzn, version: 2023}
    aliases: [al2023, amzn2023]
    prepare: [dnf install -y spal-release]  # ccache is in that supplementary repository
    compilers:
      gcc:
        default: 11
        versions: [11, 14]
        packages: ["gcc{version}", "gcc{version}-c++"]
        sanitizers: [libasan8, liblsan, libtsan2, libubsan]
        cc: gcc{version}-gcc
        cxx: gcc{version}-g++
      clang:
        default: 15
        versions: [15, 18, 19]
        packages: ["clang{version}", "compiler-rt{version}"]
        sanitizers: ["llvm{version}"]
        cmake: ["clang{version}-tools-extra", "llvm{version}"]
        cc: clang-{version}
        cxx: clang++-{version}
  rocky-9:
    image: rockylinux/rockylinux:9
    family: dnf
    glibc: 2.34
    os-release: {id: rocky, version: 9}
    aliases: [rockylinux-9]
    prepare:  # meson and ninja are in CRB, ccache in EPEL
      - dnf install -y dnf-plugins-core epel-release
      - dnf config-manager --set-enabled crb
    compilers:
      gcc:
        default: 11
        versions: [11, 12, 13, 14]
        packages: ["gcc-toolset-{version}-gcc", "gcc-toolset-{version}-gcc-c++"]
        sanitizers: ["gcc-toolset-{version}-libasan-devel", "gcc-toolset-{version}-liblsan-devel",
                     "gcc-toolset-{version}-libtsan-devel", "gcc-toolset-{version}-libubsan-devel"]
        cc: /opt/rh/gcc-toolset-{version}/root/usr/bin/gcc
        cxx: /opt/rh/gcc-toolset-{version}/root/usr/bin/g++
      clang: {}  # its version moves with each minor release, so only a bare `clang` is offered

# How each family installs a compiler: `bare` is the distro's default, `versioned` any other.
families:
  apt:
    compilers:
      gcc:
        bare: {packages: [gcc, g++], cc: gcc, cxx: g++}
        versioned:
          packages: ["gcc-{version}", "g++-{version}"]
          cc: gcc-{version}
          cxx: g++-{version}
        makers:  # Ubuntu's toolchain team
          source: https://ppa.launchpadcontent.net/ubuntu-toolchain-r/test/ubuntu {codename} main
          key: https://keyserver.ubuntu.com/pks/lookup?op=get&search=0x{fingerprint}
          fingerprint: C8EC952E2A0E1FBDC5090F6A2C277A0A352154E5
      clang:
        bare:
          packages: [clang]
          sanitizers: [libclang-rt-dev, llvm]
          cmake: [clang-tools, llvm]
          cc: clang
          cxx: clang++
        versioned:
          packages: ["clang-{version}", "libclang-rt-{version}-dev"]
          sanitizers: ["llvm-{version}"]  # turns a report's addresses into lines
          cmake: ["clang-tools-{version}", "llvm-{version}"]  # clang-scan-deps and llvm-ar
          cc: clang-{version}
          cxx: clang++-{version}
        makers:
          source: https://apt.llvm.org/{codename} llvm-toolchain-{codename}-{version} main
          key: https://apt.llvm.org/llvm-snapshot.gpg.key
          fingerprint: 6084F3CF814B57C1CF12EFD515CF4D18AF4F7421
  dnf:
    prepare:  # on rebuilds of RHEL 9, meson and ninja are in CRB
      - >-
        if grep -qs '^\[crb\]' /etc/yum.repos.d/*.repo; then
        dnf install -y dnf-plugins-core && dnf config-manager --set-enabled crb; fi
    compilers:
      gcc:
        bare:
          packages: [gcc, gcc-c++]
          sanitizers: [libasan, liblsan, libtsan, libubsan]
          cc: gcc
          cxx: g++
      clang:
        bare:
          packages: [clang, compiler-rt]
          sanitizers: [llvm]
          cmake: [clang-tools-extra, llvm]
          cc: clang
          cxx: clang++

# Names that work on every distro. Under each: a family or a distro, and its own names.
packages:
  base-tools:
    apt: [binutils, ca-certificates, libc6-dev, make, pkg-config]
    dnf: [binutils, diffutils, findutils, gawk, glibc-devel, gzip, make, pkgconf-pkg-config, tar,
          util-linux, which]
  autotools: {apt: [autoconf, automake, libtool], dnf: [autoconf, automake, libtool]}
  ccache: {apt: ccache, dnf: [], rocky-9: ccache, amazonlinux-2023: ccache}
  cmake: {apt: cmake, dnf: cmake}
  gcovr: {apt: gcovr, dnf: python3-pip}  # gcovr.Dockerfile.j2 does the rest
  hwloc: {apt: libhwloc-dev, dnf: hwloc-devel}
  libabigail: {apt: abigail-tools, dnf: libabigail}
  libfabric: {apt: [libfabric-dev, libfabric-bin], dnf: libfabric-devel}
  libnuma: {apt: libnuma-dev, dnf: numactl-devel}
  meson: {apt: meson, dnf: meson}
  ninja: {apt: ninja-build, dnf: ninja-build}
  openmpi: {apt: [libopenmpi-dev, openmpi-bin], dnf: openmpi-devel}
  mpich: {apt: [libmpich-dev, mpich], dnf: mpich-devel}  # of two with one file, the first is taken
  openssl: {apt: libssl-dev, dnf: openssl-devel}
  rdma-core: {apt: [libibverbs-dev, librdmacm-dev], dnf: rdma-core-devel}
  sshd: {apt: [openssh-client, openssh-server], dnf: [openssh-clients, openssh-server]}
  zlib: {apt: zlib1g-dev, dnf: zlib-devel}
  # dnf keeps each MPI in folders of its own, and the shortest name would be another one's.
  header(mpi.h): {dnf: openmpi-devel}
  program(mpicc): {dnf: openmpi-devel}
  program(mpirun): {dnf: openmpi-devel}

# Entries put before a path variable when a package is installed.
package-paths:
  openmpi: &openmpi
    dnf:
      PATH: /usr/lib64/openmpi/bin
      LD_LIBRARY_PATH: /usr/lib64/openmpi/lib
      PKG_CONFIG_PATH: /usr/lib64/openmpi/lib/pkgconfig
  mpich:
    dnf:
      PATH: /usr/lib64/mpich/bin
      LD_LIBRARY_PATH: /usr/lib64/mpich/lib
      PKG_CONFIG_PATH: /usr/lib64/mpich/lib/pkgconfig
  header(mpi.h): *openmpi
  program(mpicc): *openmpi
  program(mpirun): *openmpi

# `wheels` give the headers and the runtime; `nvcc` wheels are added for cells that set nvcc.
# cuda_fp16.h needs cccl, whose version is the one that NVIDIA's cuda-toolkit wheel pins.
# Before 12.3 that one lacks nv/target, so CUDA 12.0 to 12.2 take the cccl of 12.3.
# The newest host compilers are those that each version's crt/host_config.h accepts.
# A newer glibc declares functions, such as cospi and rsqrt, otherwise than nvcc's headers do.
cuda:
  11.8:
    newest: {gcc: 11, clang: 14, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu11==11.8.89, nvidia-cuda-runtime-cu11==11.8.89,
             nvidia-cuda-cccl-cu11==11.8.89.post1]
  12.0:
    newest: {gcc: 12, clang: 14, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.0.140, nvidia-cuda-runtime-cu12==12.0.146,
             nvidia-cuda-cccl-cu12==12.3.101.post1]
    architectures: [amd64]
  12.1:
    newest: {gcc: 12, clang: 15, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.1.105, nvidia-cuda-runtime-cu12==12.1.105,
             nvidia-cuda-cccl-cu12==12.3.101.post1]
    architectures: [amd64]
  12.2:
    newest: {gcc: 12, clang: 16, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.2.140, nvidia-cuda-runtime-cu12==12.2.140,
             nvidia-cuda-cccl-cu12==12.3.101.post1]
    architectures: [amd64]
  12.3:
    newest: {gcc: 12, clang: 16, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.3.107, nvidia-cuda-runtime-cu12==12.3.101,
             nvidia-cuda-cccl-cu12==12.3.101.post1]
  12.4:
    newest: {gcc: 13, clang: 17, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.4.131, nvidia-cuda-runtime-cu12==12.4.127,
             nvidia-cuda-cccl-cu12==12.4.127.post1]
  12.5:
    newest: {gcc: 13, clang: 17, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.5.82, nvidia-cuda-runtime-cu12==12.5.82,
             nvidia-cuda-cccl-cu12==12.5.39.post1]
  12.6:
    newest: {gcc: 13, clang: 18, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.6.85, nvidia-cuda-runtime-cu12==12.6.77,
             nvidia-cuda-cccl-cu12==12.6.77]
  12.8:
    newest: {gcc: 14, clang: 19, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.8.93, nvidia-cuda-runtime-cu12==12.8.90,
             nvidia-cuda-cccl-cu12==12.8.90]
  12.9:
    newest: {gcc: 14, clang: 19, glibc: 2.40}
    wheels: [nvidia-cuda-nvcc-cu12==12.9.86, nvidia-cuda-runtime-cu12==12.9.79,
             nvidia-cuda-cccl-cu12==12.9.27]
  13.0:
    newest: {gcc: 15, clang: 20, glibc: 2.41}
    wheels: [nvidia-cuda-crt==13.0.88, nvidia-cuda-runtime==13.0.96,
             nvidia-cuda-cccl==13.0.85]
    nvcc: [nvidia-cuda-nvcc==13.0.88, nvidia-nvvm==13.0.88]
  13.1:
    newest: {gcc: 15, clang: 21, glibc: 2.41}
    wheels: [nvidia-cuda-crt==13.1.115, nvidia-cuda-runtime==13.1.80,
             nvidia-cuda-cccl==13.1.115]
    nvcc: [nvidia-cuda-nvcc==13.1.115, nvidia-nvvm==13.1.115]
  13.2:
    newest: {gcc: 15, clang: 21}
    wheels: [nvidia-cuda-crt==13.2.86, nvidia-cuda-runtime==13.2.86,
             nvidia-cuda-cccl==13.2.86]
    nvcc: [nvidia-cuda-nvcc==13.2.86, nvidia-nvvm==13.2.86]
  13.3:
    newest: {gcc: 15, clang: 21}
    wheels: [nvidia-cuda-crt==13.3.73, nvidia-cuda-runtime==13.3.29,
             nvidia-cuda-cccl==13.3.3.4.1]
    nvcc: [nvidia-cuda-nvcc==13.3.73, nvidia-nvvm==13.3.73]
  13.4:
    newest: {gcc: 16, clang: 22}
    wheels: [nvidia-cuda-crt==13.4.92, nvidia-cuda-runtime==13.4.92,
             nvidia-cuda-cccl==13.3.4.3.1]
    nvcc: [nvidia-cuda-nvcc==13.4.92, nvidia-nvvm==13.4.92]
  13.5:
    newest: {gcc: 16, clang: 22}
    wheels: [nvidia-cuda-crt==13.5.37, nvidia-cuda-runtime==13.5.37,
             nvidia-cuda-cccl==13.3.5.0.6]
    nvcc: [nvidia-cuda-nvcc==13.5.37, nvidia-nvvm==13.5.37]

# What `cuda-packages` may name, by CUDA's version or else its major one. A cell has `stub` and
# `static-runtime` anyway, and one that sets nvcc has `nvcc`. For conda-forge, ~= takes the nearest
# version that it has.
cuda-packages:
  nvcc:
    12: conda-forge::cuda-nvcc-tools={version} conda-forge::cuda-nvvm-tools={version}
      conda-forge::cuda-crt-tools={version} conda-forge::cuda-nvcc-dev_{platform}={version}
      conda-forge::cuda-cudart-static_{platform}={version} conda-forge::cuda-cuobjdump~={version}
      nvidia-cuda-profiler-api-cu12=={version}.*
    12.0: conda-forge::cuda-nvcc-tools=12.0 conda-forge::cuda-nvcc-dev_{platform}=12.0
      conda-forge::cuda-cuobjdump~=12.0
    12.1: conda-forge::cuda-nvcc-tools=12.1 conda-forge::cuda-nvcc-dev_{platform}=12.1
      conda-forge::cuda-cuobjdump~=12.1
    13: conda-forge::cuda-cuobjdump~={version} cuda-toolkit[culibos,profiler]=={version}.*
  stub:
    12: conda-forge::cuda-driver-dev_{platform}~={version}
    13: conda-forge::cuda-driver-dev_{platform}~={version}
  static-runtime: {12: "conda-forge::cuda-cudart-static_{platform}={version}", 12.3: [], 12.5: []}
  compute-sanitizer:
    12: conda-forge::cuda-sanitizer-api~={version}
    13: conda-forge::cuda-sanitizer-api~={version}
  nvml:  # the header, and a stub
    11: nvidia-nvml-dev-cu11=={version}.*
    12: conda-forge::cuda-nvml-dev~={version} nvidia-nvml-dev-cu12=={version}.*
    13: conda-forge::cuda-nvml-dev~={version} nvidia-nvml-dev=={version}.*
  cccl:
    11: nvidia-cuda-cccl-cu11=={version}.*
    12: nvidia-cuda-cccl-cu12=={version}.*
    13: nvidia-cuda-cccl=={version}.*
  nccl: {11: nvidia-nccl-cu11, 12: nvidia-nccl-cu12, 13: nvidia-nccl-cu13}
  nvtx:
    11: nvidia-nvtx-cu11=={version}.*
    12: nvidia-nvtx-cu12=={version}.*
    13: nvidia-nvtx=={version}.*
  cublas: {any: "cuda-toolkit[cublas]=={version}.*"}
  cufft: {any: "cuda-toolkit[cufft]=={version}.*"}
  cufile: {any: "cuda-toolkit[cufile]=={version}.*"}
  cupti: {any: "cuda-toolkit[cupti]=={version}.*"}
  curand: {any: "cuda-toolkit[curand]=={version}.*"}
  cusolver: {any: "cuda-toolkit[cusolver]=={version}.*"}
  cusparse: {any: "cuda-toolkit[cusparse]=={version}.*"}
  npp: {any: "cuda-toolkit[npp]=={version}.*"}
  nvfatbin: {any: "cuda-toolkit[nvfatbin]=={version}.*"}
  nvjitlink: {any: "cuda-toolkit[nvjitlink]=={version}.*"}
  nvjpeg: {any: "cuda-toolkit[nvjpeg]=={version}.*"}
  nvrtc: {any: "cuda-toolkit[nvrtc]=={version}.*"}

# The GPUs for which nvcc compiles, each with the first CUDA that does and, if any, the last.
cuda-architectures:
  {35: 11.8 11.8, 37: 11.8 11.8, 50: 11.8 12.9, 52: 11.8 12.9, 53: 11.8 12.9, 60: 11.8 12.9,
   61: 11.8 12.9, 62: 11.8 12.9, 70: 11.8 12.9, 72: 11.8 12.9, 75: 11.8, 80: 11.8, 86: 11.8,
   87: 11.8, 88: 13.0, 89: 11.8, 90: 11.8, 90a: 12.0, 100: 12.8, 100a: 12.8, 100f: 12.9,
   101: 12.8 12.9, 101a: 12.8 12.9, 101f: 12.9 12.9, 103: 12.9, 103a: 12.9, 103f: 12.9, 110: 13.0,
   110a: 13.0, 110f: 13.0, 120: 12.8, 120a: 12.8, 120f: 12.9, 121: 12.9, 121a: 12.9, 121f: 12.9}
