#!/bin/bash
# sbatch analysis.sbatch PROGRAM [ARGUMENT...]     SDS_HOME has to be on a file system that the nodes share.
#SBATCH --job-name=analysis
#SBATCH --ntasks=2
#SBATCH --time=30
set -eu

eval "$(sds env)"
srun "$@"
