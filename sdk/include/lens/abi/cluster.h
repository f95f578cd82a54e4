/* Processes that share one run, as under mpirun. Each runs the same command on the same checkpoints and reads its share
 * of the tensors. The host decides who reads what; a cluster plugin only carries bytes between them. */
#ifndef LENS_ABI_CLUSTER_H
#define LENS_ABI_CLUSTER_H

#include "base.h"

#define LENS_EXT_CLUSTER "lens.cluster/1"

/* Every function is mandatory and [exclusive], and all ranks call them in the same order. */
typedef struct lens_cluster {
  uint32_t struct_size;
  const char* id; /* for `lens plugins`. --mpi joins the first cluster, and those from --plugin-dir come first. */
  /* Called at most once in a process. Ranks count from 0. */
  lens_status (*join)(uint32_t* rank, uint32_t* rank_count, const lens_sink* error);
  /* Gives `mine` to every rank. Writes each rank's bytes to `received` in one call, empty or not, in the order of the
   * ranks, this one included. If a rank is lost, it fails or ends the process. */
  lens_status (*exchange)(lens_str mine, const lens_sink* received, const lens_sink* error);
  /* Returns once every rank has called it. Not called after `exchange` has failed. */
  void (*leave)(void);
} lens_cluster;

#endif
