# If pipelines itself runs inside a job or a rank, those variables must not shape our steps.
for name in "${!SLURM_@}" "${!PMIX_@}" "${!PMI_@}" "${!OMPI_COMM_@}"; do
  case $name in
    SLURM_CONF* | SLURM_CLUSTERS | SLURM_JWT) ;; # needed to reach Slurm
    *) unset "$name" ;;
  esac
done
