# A log's verdict is its first line that a `cause` rule matches; failing that its first `failure`;
# failing that its first `symptom`. On one line the earlier rule wins, so particular rules come
# before general ones. Each pattern needs some plain text outside its groups to be found quickly.

noise:
  - 'conftest\b'
  - 'CMake(Tmp|Scratch)/|cmTC_[0-9a-f]+|meson-private/|Compiler(Id|ABI)'
  - '^(configure:\d+: )?checking '
  - '^-- (Looking for|Performing Test|Check|Could NOT find|  +(No package|Package ))'
  - '^(Run-time dependency|Dependency|Library|Has header|Checking|Program|Compiler for) .*\bNO\b'
  - '\(ignored\)$'
  - '^\s*(\d+ +)?\| '  # source code that a compiler quotes
  - '^(\+ |libtool: (compile|link|install): |(X?PASS|XFAIL|SKIP): |ok \d|\[ +(RUN|OK) +\])(?<!XPASS: )'
  - '^(Step \d+/\d+ : |#\d+ \[.*\] RUN |##\[(group|command)\]|\s*(echo|printf) )'
  - ':\d+(:\d+)?: (warning|note|remark): '
  - '^(configure: WARNING|CMake (Deprecation )?Warning|WARNING: (Retrying|Running pip))'
  - 'Read -1, expected \d+, errno = 1'
  # NCCL tries each of these, and says so, whether or not a plugin is wanted.
  - 'libnccl-(net|tuner|profiler|env|gin)[\w.-]*\.so[\d.]*\s*: cannot open shared object'
  - 'NCCL INFO (?!.*(version .* not found|undefined symbol))'
  - '<(info|debug|trace)> '
  - '<warn> fi_getinfo: provider \S+ returned'
  - '\bskipped because'
  - 'mca_base_component_repository_open: unable to open|component_find: unable to open'
  - 'debconf: |policy-rc\.d|invoke-rc\.d|Failed to (connect to|open connection to) .*bus'
  - 'Out of bounds values : 0 OK'
  - '(?i)\b(will retry|retrying in|falling back to)\b'

rules:
  # Memory, disks and machines

  - category: infrastructure
    hint: Shared memory is too small. Docker gives a container 64 MB unless told --shm-size.
    match:
      - 'posix_fallocate failed'
      - 'Error while (creating|attaching to) shared memory segment'
      - 'failed to extend /dev/shm'
      - 'insufficient shared memory'
  - category: infrastructure
    hint: The disk is full. `clean` shows what pipelines holds.
    match:
      - '(?i)No space left on device'
      - 'Disk quota exceeded'
      - "You don't have enough free space"
  - category: infrastructure
    hint: Registering memory failed; raise the locked-memory limit (ulimit -l, --ulimit memlock=-1).
    match:
      - 'ibv_(reg_mr|create_cq|create_qp)\w* failed'
      - 'Unable to register memory'
      - 'Please set max locked memory'
      - 'Unable to write to EQ'
      - 'RLIMIT_MEMLOCK.*(too low|exceed|fail)'
      - 'memlock limit.*(low|exceed)'
  - category: oom
    hint: The GPU is out of memory. Use smaller buffers, or fewer ranks a device.
    match:
      - '(?i)cuda (failure|error|runtime error)\W.*out of memory'
      - 'CUDA out of memory'
      - 'cudaErrorMemoryAllocation'
      - 'CUDA_ERROR_OUT_OF_MEMORY'
      - 'Failed to CUDA (c|m|host )alloc'
      - '_STATUS_ALLOC_FAILED'
  - category: oom
    hint: The kernel killed a process for memory. Raise the limit, or run fewer at once.
    match:
      - 'Killed signal terminated program'
      - 'internal compiler error: Killed'
      - 'unable to execute command: Killed'
      - 'terminated with signal 9'
      - "died due to signal 9"
      - '(?i)oom[-_ ]kill(er|ed)?\b(?!["'']?\s*[:= ]\s*(0|false))'
      - '(?i)\bout of memory\b'
      - 'OUT_OF_MEMORY'
      - 'OutOfMemoryError'
      - 'memory exhausted'
      - 'Cannot allocate memory'
      - 'std::bad_alloc'
      - '^MemoryError'
      - '(?i)Exceeded (job|step) memory limit'
      - 'Sanitizer: (out-of-memory|hard rss limit)'

  # Toolchains that do not fit together

  - category: toolchain-mismatch
    hint: This CUDA does not accept this host compiler. Use an older compiler or a newer CUDA.
    match:
      - 'unsupported (GNU|clang|Microsoft Visual Studio) version'
      - 'is greater than the maximum required version by CUDA'
      - 'CUDA compiler and CUDA toolkit headers are incompatible'
      - 'error: (identifier )?\W?_Float(32|64|128)x?\W? (is undefined|does not name)'
  - category: toolchain-mismatch
    hint: The code was not built for this GPU, or this CUDA does not know it. Check -gencode.
    match:
      - 'Unsupported gpu architecture'
      - "Value '\\w+' is not defined for option"
      - 'no kernel image is available'
      - 'named symbol not found'
      - 'invalid device function'
      - 'PTX was compiled with an unsupported toolchain'
      - 'Unsupported \.version'
      - 'requires \.target sm_'
      - 'is not compatible with the current PyTorch'
      - 'newer than toolkit'
  - category: toolchain-mismatch
    hint: "CUDA says this where there is no driver, as in a job without `gpus: all`, or an old one."
    match: 'driver version is insufficient'
  - category: missing-dependency
    hint: "libcuda comes with NVIDIA's driver, not with a package. The job needs `gpus: all`."
    match: 'lib(cuda|nvidia-ml)\.so[.\d]*: cannot open shared object'
  - category: configure
    hint: CMake did not find what this variable stands for. Its find_ call names what it wants.
    match: ['-NOTFOUND\b.*(not found|No such file|missing)', 'cannot find \S+-NOTFOUND']
  - category: toolchain-mismatch
    hint: The NVIDIA driver does not fit this CUDA runtime. Update it, or use an older CUDA.
    match:
      - 'Driver/library version mismatch'
      - 'unsupported display driver / cuda driver combination'
      - 'forward compatibility was attempted'
      - 'NVIDIA driver on your system is too old'
      - 'unsatisfied condition: cuda>='
      - 'The detected CUDA version .* mismatches'
  - category: toolchain-mismatch
    hint: It was built against a newer library than this machine has. Build on the oldest distro.
    match:
      - "version \\W\\w+_[\\d.]+\\w*\\W not found"
      - 'undefined reference to .*@+(GLIBC|GLIBCXX|CXXABI)_'
      - 'symbol .* version \S+ not defined in file'
  - category: toolchain-mismatch
    hint: The compiler is not the one that these flags or files were meant for.
    match:
      - 'error: unrecognized command.line option'
      - 'error: unknown (argument|warning option|target CPU)'
      - 'error: unsupported (option|argument)'
      - "error: invalid value '.*' in '-std="
      - 'error: bad value .* for .-m(arch|tune)='
      - 'nvcc fatal\s*: Unknown option'
      - 'generated with LTO version'
      - '(?i)error.* requires? (at least )?(gcc|clang|C\+\+ ?\d\d)\b.*(or (later|newer|higher)|compiler|support)'
      - 'requires compiler and library support for the ISO C\+\+'
      - 'requires the language dialect'
      - 'does not support C\+\+\d\d'
      - 'Error: no such instruction'
      - 'is incompatible with (i386|aarch64|elf)'
      - 'file in wrong format'
      - '(?i)exec format error'
      - 'Version mismatch error\.'
      - 'version mismatch\.  This is Automake'
      - 'Autoconf version [\d.]+ or higher is required'
      - 'CMake [\d.]+ or higher is required'
      - 'Compatibility with CMake < [\d.]+ has been removed'
      - 'Meson version is [\d.]+ but project requires'
      - 'ASan runtime does not come first'
      - 'Mismatched NCCL version'
      - "^# the cell(?:'s| is) .*, but "

  # Things that are not there

  - category: infrastructure
    hint: A package mirror or registry could not be reached. Try again, and check the proxy.
    match:
      - 'Temporary failure (resolving|in name resolution)'
      - 'Could not resolve (host:|proxy|'')'
      - '^(E|Err): ?.*Failed to fetch'
      - 'Hash Sum mismatch'
      - 'Could not get lock /var/'
      - 'does not have a Release file'
      - 'NO_PUBKEY'
      - 'Failed to download metadata for repo'
      - 'Cannot find a valid baseurl'
      - 'toomanyrequests'
      - 'TLS handshake timeout'
      - 'x509: certificate'
      - '(?i)certificate verify failed'
      - 'dial tcp.*(timeout|refused|no such host)'
      - 'Client\.Timeout exceeded'
      - 'fatal: unable to access'
      - 'RPC failed; curl'
      - '(?i)\b502:? Bad Gateway'
      - '(?i)\b503:? Service Unavailable'
      - '(?i)\b504:? Gateway Time'
      - 'API rate limit exceeded'
      - '^curl: \((6|7|18|28|35|52|56)\)'
  - category: missing-dependency
    hint: The distro has no such package. Check its name and version for this distro.
    match:
      - 'Unable to locate package'
      - 'has no installation candidate'
      - "^E: Version '.*' for '.*' was not found"
      - 'have unmet dependencies'
      - 'No match for argument'
      - 'nothing provides \S+ '
      - 'is needed by \S+\.(x86_64|aarch64|noarch)'
      - 'Could not find a version that satisfies'
      - 'No matching distribution found'
      - 'manifest (for \S+ not found|unknown)'
      - 'pull access denied'
  - category: configure
    hint: A script has CRLF line endings. Put `* text=auto eol=lf` in .gitattributes.
    match: ['\^M: bad interpreter', "\\\\r.: (command not found|No such file)"]
  - category: missing-dependency
    hint: A program is missing. Add its package to packages.
    match:
      - 'ERROR: (Program|python).* not found'
      - 'No CMAKE_\w+_COMPILER could be found'
      - 'CMake was unable to find a build program'
      - 'ERROR: Unknown compiler'
  - category: missing-dependency
    hint: A header is missing. Add its -dev package to packages, or fix the include path.
    match:
      - 'error: \S+\.\w+: No such file or directory'
      - 'fatal error: \S+: No such file or directory'
      - "fatal error: '\\S+' file not found"
      - 'cannot open source file'
  - category: missing-dependency
    hint: A dependency is missing. Add its package to packages, or its folder to the search path.
    match:
      - 'cannot find -l\S'
      - 'unable to find library -l'
      - 'library not found for -l'
      - 'ld\S*: cannot find \S+\.[ao]\b'
      - 'cannot open shared object file'
      - 'needed by \S+, not found'
      - "Package '?\\S+?'?,? .*(was not found in the pkg-config|required by .*, not found)"
      - "^No package '\\S+' found"
      - 'Could NOT find \w'
      - 'Could not find a package configuration file'
      - '(?i)^\s+Could not find (nvcc|the |\w+ using)'
      - 'required packages? (was|were) not found'
      - 'they are set to NOTFOUND'
      - 'Failed to find nvcc'
      - 'ERROR: .*(Dependency|library|header|Pkg-config).* not (found|usable)'
      - '(?i)configure(:\d+)?: error: .*(not found|not find|n.t find|unable to (find|locate)|not locate|missing|is required|are required|not met|no acceptable|please install|not installed|not available)'
      - 'ERROR: File /usr/\S+ does not exist'
      - 'ModuleNotFoundError: '
      - "Can't locate \\S+ in @INC"
  - category: missing-dependency
    hint: An autotools macro or program is missing. Add the package that has it to packages.
    match:
      - 'error: (possibly )?undefined (or overquoted )?macro'
      - "Libtool library used but"
      - "Can't exec \""
      - 'is missing on your system'
      - 'syntax error near unexpected token .\w+,'
  - category: missing-dependency
    rank: failure
    hint: A program is missing. Add its package to packages.
    match:
      - '(?i): command not found'
      - 'sh: (line )?\d+: \S+: not found'
      - '^make(\[\d+\])?: \S+: No such file or directory'
      - 'env: \S+: No such file or directory'
      - 'executable file not found in'
      - '^ImportError: '

  # Configure, compile, link

  - category: configure
    hint: "It installs outside its prefix, which takes `jobs: {build: {user: root}}`."
    match: ['file cannot create directory', 'install: cannot .*Permission denied']
  - category: configure
    hint: config.log has the probe that failed, a little above its last "error".
    match:
      - 'configure(:\d+)?: error: (?!in [`''])'
      - 'config\.status: error'
      - 'configure\.(ac|in):\d+: error'
      - '\.am(:\d+)?: error'
      - 'aclocal: error'
      - '^# \w+ did not recognise '
  - category: configure
    hint: Look at that dependency's `configure` and `system`.
    match: '^error: (its build ignores|it installs nothing)'
  - category: configure
    hint: The install must heed DESTDIR, and the packaging must list its files.
    match: '^error: the (packages hold|install has) no file'
  - category: configure
    hint: The build description was refused; the lines below it say why.
    match:
      - 'meson(\.build|_options\.txt|\.options)(:\d+)*: ERROR'
      - '^ERROR: (Unknown options?|Value .* for|Neither)'
      - 'Unknown CMake command'
      - 'does not appear to contain CMakeLists'
      - 'is not able to compile a simple test program'
      - '\*\*\* missing separator'
      - 'No targets specified and no makefile found'
  - category: link
    hint: A symbol has no definition. Check the libraries, their order, and extern "C".
    match:
      - 'undefined reference to'
      - 'undefined (hidden )?symbol:'
      - 'Undefined symbols for architecture'
      - 'symbol lookup error'
      - 'DSO missing from command line'
      - 'nvlink (error|fatal)'
  - category: link
    hint: The linker refused these objects; the line names the symbol or file.
    match:
      - 'multiple definition of'
      - 'duplicate symbol'
      - 'recompile with -fPI[CE]'
      - 'relocation (truncated to fit|R_\w+ (against|out of range))'
      - 'file (format )?not recognized'
      - 'error adding symbols'
      - 'version node not found'
      - '\b(ld\.lld|ld\.gold|ld\.bfd|ld|mold): (fatal )?error: '
  - category: test
    hint: A sanitizer found a fault; its stack trace follows.
    match:
      - '(ERROR|WARNING): (Address|Leak|Thread|Memory|UndefinedBehavior|HWAddress)Sanitizer'
      - ':\d+:\d+: runtime error: '
      - '^==\d+== (Invalid (read|write|free)|Conditional jump)'
      - '^=+ Invalid __\w+__ '
  - category: test
    hint: Run clang-format -i on the file.
    match: 'error: code should be clang-formatted'
  - category: test
    hint: A check in a test did not hold.
    match:
      - '(?i)\bassert(ion)?\b.*\bfail(ed|ure)\b'
      - 'AssertionError'
      - ':\d+: Failure$'
      - ':\d+: FAILED:'
      - ':\d+: ERROR: (CHECK|REQUIRE)'
      - '(?i)\bcheck failed\b'
      - 'Out of bounds values : [1-9]'
      - '(?i)\bwrong (value|result|byte|data|answer)'
      - '(?i)\b(data|checksum|value|result|byte) mismatch'
      - '(?i)\bvalidation (failed|error)'
      - '(?i)(?<!key )\bverification (failed|error)'
      - '^not ok \d+(?!.*# TODO)'
      - 'illegal memory access'
  - category: compile
    hint: A warning is an error here, because of -Werror.
    match: ':\d+(:\d+)?: error: .*\[-Werror'
  - category: compile
    hint: Fix the first error; later ones often follow from it.
    match:
      - '\.[\w+]+:\d+(:\d+)?: (fatal )?error: '
      - '^(<\w[\w -]*>|\S+):\d+:\d+: (fatal )?error: '
      - '\(\d+\): error( #\d+(-D)?)?: '
      - '\(\d+\): catastrophic error: '
      - 'internal compiler error'
      - '\.[sS]:\d+: Error: '
      - 'ptxas .*(error|fatal)\s*: '
      - 'nvcc error\s*: \S+ died'
      - '^(cc1\w*|\S*(gcc|g\+\+|clang)\S*|cc|c\+\+): (fatal )?error: (?!linker command)'
      - 'nvcc fatal'
      - 'No rule to make target'
      - 'missing and no known rule to make it'

  # Launching, and the fabric

  - category: launch
    hint: More ranks were asked for than the hosts have slots. Give each host slots=N.
    match:
      - 'not enough slots available'
      - 'All nodes which are allocated for this job are already filled'
      - 'result in binding more'
      - 'requested more processes than the ppr'
  - category: launch
    hint: The launcher could not log in to a node. Check its sshd, the keys and known_hosts.
    match:
      - 'Host key verification failed'
      - 'Permission denied \(publickey'
      - 'ssh: connect to host'
      - 'ssh: Could not resolve hostname'
      - '(ssh|kex)_exchange_identification'
      - '\b(orted|prted|hydra_pmi_proxy): (command )?not found'
      - 'plm_(rsh|ssh)_agent'
      - '^# .* did not answer within '
  - category: launch
    hint: The launcher could not start the ranks; the lines around this one say why.
    match:
      - 'has detected an attempt to run as root'
      - 'was unable to (find the specified executable|launch the specified application)'
      - 'appears to have been direct launched using'
      - '\b(mpirun|mpiexec|prterun): Error: unknown option'
      - 'unable to (parse|open) the hostfile'
      - 'PMI2?_Init (failed|returned)'
      - "Couldn't find the specified plugin name for mpi"
      - 'error: (Batch job submission failed|Unable to allocate resources|Unable to create step|invalid partition)'
      - 'error: (Task launch for .* failed|Application launch failed|execve\(\))'
      - 'HYDU_create_process'
      - 'Duplicate GPU detected'
      - 'invalid device ordinal'
      - '(?i)address already in use'
      - 'No network interfaces were found for out-of-band'
  - category: timeout
    hint: It ran past its time limit. Look at what it did last, or raise the limit.
    match:
      - 'DUE TO TIME LIMIT'
      - 'time limit for job execution has been reached'
      - 'exceeded the maximum execution time'
      - 'Build timed out'
      - 'Too long with no output'
      - '\*\*\*Timeout'
      - '\sTIMEOUT\s+[\d.]+ ?s'
      - 'Watchdog caught collective operation timeout'
      - 'watchdog got stuck for'
      - '^(# )?timed out after '
      - 'timeout: sending signal'
      - 'Failed: Timeout >'
  - category: timeout
    hint: A peer did not answer. Check the interface (NCCL_SOCKET_IFNAME) and the firewall.
    match:
      - '(Connection|Operation) timed out'
      - 'Socket Timeout'
      - '(?i)timed out (waiting|initializing|after)'
      - '\bTimeoutError\b'
  - category: infrastructure
    hint: The fabric failed. On EFA, the security group must allow all traffic to and from itself.
    match:
      - 'completed with error'
      - 'Got completion (from peer \S+ )?with (error|status)'
      - 'Got async (event|error)'
      - '(?i)transport retry counter exceeded'
      - 'RETRY EXCEEDED ERROR'
      - 'Unresponsive receiver'
      - 'no active messages transport'
      - 'NET/OFI .*Could not find any'
      - 'Call to ibv_\w+ failed'
      - '_cq_write_\w*error'
      - 'No route to host'
      - 'Network is unreachable'
      - 'no socket interface found'
      - "(?i)NET/OFI .*(Couldn't find any|No eligible|Unable to find a protocol|Only EFA provider)"
      - 'fi_getinfo\b.*(-61|No data available)'
      - 'unable to reach each other'
  - category: infrastructure
    hint: A GPU or its driver is absent or unwell. Check nvidia-smi on the node.
    match:
      - 'no CUDA-capable device'
      - 'CUDA-capable devices?(\(s\))? (is/)?are busy or unavailable'
      - 'could not select device driver'
      - 'NVIDIA-SMI has failed'
      - 'Found no NVIDIA driver'
      - 'Failed to initialize NVML'
      - 'system not yet initialized'
      - 'uncorrectable (ECC|NVLink) error'
      - 'fallen off the bus'
      - 'NVRM: Xid'
      - 'nvidia-container-cli: '
  - category: infrastructure
    hint: A machine or its engine failed, not the project. Run it again.
    match:
      - 'Cannot connect to the Docker daemon'
      - 'while trying to connect to the [Dd]ocker'
      - 'runner has received a shutdown signal'
      - 'lost communication with the server'
      - 'DUE TO (NODE FAILURE|PREEMPTION)'
      - 'error: Node failure on'
      - 'Unable to contact slurm controller'
      - 'Munge (en|de)code failed'
      - 'Stale file handle'
      - 'Input/output error'
      - 'Read-only file system'
      - 'Too many open files'
      - 'fork: (retry: )?Resource temporarily unavailable'
      - '^# lost the Docker engine'
      - '^# node \S+ was lost'

  # Plain failures, which a cause anywhere in the log would explain better

  - category: test
    rank: failure
    hint: "It wants another user. Set the job's `user`."
    match: '(?i)\b(needs?|requires?|must be|must (be )?run as) root\b(?!.*skip)'
  - category: timeout
    rank: failure
    hint: Some ranks never reached a collective. Look for an earlier fault on those.
    match: 'waiting for remainder of ranks'
  - category: configure
    rank: failure
    match: ['CMake Error', 'autoreconf: (error: )?\S+ failed']
  - category: launch
    rank: failure
    hint: The launcher could not start, or lost, its daemon on a node.
    match:
      - 'unable to reliably start one or more daemons'
      - 'daemon has unexpectedly failed'
      - 'has lost communication with a remote daemon'
      - 'does not know how to route a message'
      - '(?i)error occurred in MPI_Init'
      - 'MPI_INIT failed'
      - 'It looks like .{1,30} failed for some reason'
      - '\b(ORTE|PRTE)_ERROR_LOG: '
      - 'Fatal error in P?MPI_Init'
      - 'PMIX ERROR: '
      - 'Rendezvous\w*Error'
  - category: infrastructure
    rank: failure
    hint: A connection or a system call failed. Look for an earlier fault on the other side.
    match:
      - 'Connection (refused|reset by peer|closed by remote peer)'
      - 'unhandled system error'
      - '<warn> err: \d'
      - 'UCX  ERROR '
      - 'FATAL: \w+Sanitizer'
      - 'ncclSystemError'
      - 'NET/OFI .*(failed|Unable to|Couldn.t)'
      - 'Error response from daemon'
      - 'OCI runtime \w+ failed'
  - category: test
    rank: failure
    hint: The program crashed. `shell` gives you the cell, with gdb.
    match:
      - 'Segmentation fault'
      - 'Caught signal \d+'
      - '\(core dumped\)'
      - 'Bus error'
      - 'double free or corruption'
      - 'free\(\): invalid'
      - 'stack smashing detected'
      - 'terminate called '
  - category: toolchain-mismatch
    rank: failure
    hint: It was built for a newer processor than this one. Check -march.
    match: 'Illegal instruction'
  - category: test
    rank: failure
    hint: A test failed; its own output is in the log.
    match:
      - '^FAIL: \S'
      - '^XPASS: \S'
      - '^ERROR: [\w./-]+( - exited.*)?$'
      - '\*\*\*(Failed|Exception|Not Run)'
      - '^\s*\d+/\d+ .*\sFAIL\s+[\d.]+ ?s'
      - '^\[  FAILED  \] '
      - '^FAILED \S+::'
      - 'Test (NCCL|CUDA) failure'
      - 'NCCL WARN Cuda failure'
      - 'CUDA error: '

  # The last words of something that failed for a reason that we did not recognise

  - category: link
    rank: symptom
    hint: The linker failed; see the lines above.
    match: ['ld returned \d+ exit status', 'linker command failed', 'libtool:   error: ']
  - category: oom
    rank: symptom
    hint: SIGKILL most often comes from the kernel, for memory. Check dmesg or the limit.
    match:
      - '(^|\d+ +|\] |: )Killed( |$)'
      - 'signal 9 \(Killed\)'
      - '(?i)exit code:? 137\b'
      - 'exited with( code)? 137\b'
      - 'non-zero code: 137\b'
      - '\] Error 137\b'
  - category: timeout
    rank: symptom
    hint: timeout(1) exits with 124.
    match: ['(?i)exit code:? 124\b', 'exited with 124\b', '\] Error 124\b']
  - category: test
    rank: symptom
    hint: Tests failed; see the lines above.
    match:
      - '^# FAIL: +[1-9]'
      - '^# ERROR: +[1-9]'
      - '^# XPASS: +[1-9]'
      - '\b[1-9]\d* tests? failed'
      - 'The following tests FAILED'
      - '\*\*\* \[.*\b(check|test)[\w.-]*\] Error'
      - 'exited on signal \d+'
      - 'exited with non-zero status'
      - 'MPI_ABORT was invoked'
      - 'BAD TERMINATION'
      - 'srun: error: .*(Exited with exit code|Aborted)'
      - '^Traceback \(most recent call last\)'
      - '^# rank \d+ on \S+ (exited with|was killed)'
      - '^# the command (exited with|was killed)'
      - '^# no line of the output has '
  - category: compile
    rank: symptom
    hint: A build command failed; see the lines above.
    match:
      - 'make(\[\d+\])?: \*\*\* (?!Waiting|Deleting)'
      - '^FAILED: \S'
      - 'ninja: (build stopped|error)'
      - 'warnings being treated as errors'
      - '\d errors? (generated|detected in the compilation)'
  - category: infrastructure
    rank: symptom
    hint: A package manager or an image build failed; see the lines above.
    match: ['^E: Sub-process', '^E: Unable to', '^E: Some index', 'dpkg: error', 'returned a non-zero code', 'failed to solve']
  - category: infrastructure
    rank: symptom
    hint: Slurm could not set the step up on a node; its administrator's logs say why.
    match: 'slurmstepd(-\S+)?: error: (?!\*\*\*).*failed'
