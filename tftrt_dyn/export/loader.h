/* Linking loader.c into a C or C++ program registers tftrt_dyn's ops before `main`. See docs/serving.md. */

#ifndef TFTRT_DYN_LOADER_H_
#define TFTRT_DYN_LOADER_H_

#ifdef __cplusplus
extern "C" {
#endif

/* Nonzero if the ops are registered. If they are not, the reason went to stderr at start-up. */
int tftrt_dyn_is_registered(void);

/* `tftrt_dyn.stats()` as a JSON array, which the caller frees. NULL if the ops are not registered. */
char* tftrt_dyn_stats_json(void);

/* Blocks until background compilation has ended. Call it before `exit`, which unloads TensorRT. */
void tftrt_dyn_wait_until_idle(void);

#ifdef __cplusplus
}
#endif

#endif
