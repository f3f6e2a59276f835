# Prints the commands of a Makefile's default goal, on what looks like a machine with CUDA.
declare subfolder

export CUDA_HOME=/usr/local/cuda
export PATH=$CUDA_HOME/bin:$PATH
mkdir -p "$CUDA_HOME"/{bin,include,lib64}
touch "$CUDA_HOME"/include/{cuda,cuda_runtime}.h "$CUDA_HOME"/lib64/libcudart.so
install /dev/null "$CUDA_HOME/bin/nvcc"
make --dry-run --directory "src/$subfolder" 2>/dev/null
