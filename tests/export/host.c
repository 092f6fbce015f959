/* A host with no Python of its own: loads models as TensorFlow Serving does, and calls them from several threads.
 *
 * Usage: host THREADS ROUNDS JOB MODEL...
 * JOB holds, for each model, the number of calls, and for each call "INPUTS OUTPUTS", then "NODE PORT" and a tensor
 * for each input, then "NODE PORT" for each output. A tensor is the line "DTYPE BYTES RANK SIZES..." and its bytes,
 * with a NUL after each string. Thread T writes its results to JOB.T, and the counters go to stdout.
 */

#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

/* From tensorflow/c/c_api.h, which needs more headers than every installation has. */
typedef struct { void* operation; int index; } TF_Output;
typedef struct { char opaque[24]; } TF_TString;
enum { TF_STRING = 7 };
void *TF_NewStatus(void), *TF_NewGraph(void), *TF_NewSessionOptions(void), *TF_TensorData(void*);
void* TF_LoadSessionFromSavedModel(void*, void*, const char*, const char* const*, int, void*, void*, void*);
void* TF_GraphOperationByName(void*, const char*);
void* TF_AllocateTensor(int, const int64_t*, int, size_t);
void TF_SessionRun(void*, void*, const TF_Output*, void* const*, int, const TF_Output*, void**, int, void*, int, void*,
                   void*);
void TF_CloseSession(void*, void*), TF_DeleteSession(void*, void*), TF_DeleteTensor(void*);
void TF_StringInit(TF_TString*), TF_StringCopy(TF_TString*, const char*, size_t);
const char *TF_Message(void*), *TF_StringGetDataPointer(TF_TString*);
int TF_GetCode(void*), TF_NumDims(void*), TF_TensorType(void*);
int64_t TF_Dim(void*, int), TF_TensorElementCount(void*);
size_t TF_TensorByteSize(void*), TF_StringGetSize(TF_TString*);

enum { MOST = 32 };
typedef struct {
  void *session, *tensors[MOST];
  TF_Output inputs[MOST], outputs[MOST];
  int input_count, output_count;
} Call;

static Call calls[MOST];
static int call_count, rounds;
static pthread_barrier_t together;

static void require(int condition, const char* what) {
  if (!condition) fprintf(stderr, "host: %s\n", what), _Exit(1);
}

static void check(void* status) { require(!TF_GetCode(status), TF_Message(status)); }

static TF_Output read_port(FILE* job, void* graph) {
  char name[256];
  TF_Output port;
  require(fscanf(job, "%255s %d", name, &port.index) == 2, "bad port");
  require((port.operation = TF_GraphOperationByName(graph, name)) != NULL, name);
  return port;
}

static void* read_tensor(FILE* job) {
  int dtype, rank;
  size_t bytes, count = 1;
  int64_t sizes[8];
  require(fscanf(job, "%d %zu %d", &dtype, &bytes, &rank) == 3 && rank <= 8, "bad tensor");
  for (int axis = 0; axis < rank; count *= sizes[axis++]) require(fscanf(job, "%ld", &sizes[axis]) == 1, "bad size");
  fgetc(job);
  void* tensor = TF_AllocateTensor(dtype, sizes, rank, dtype == TF_STRING ? count * sizeof(TF_TString) : bytes);
  if (dtype != TF_STRING) require(fread(TF_TensorData(tensor), 1, bytes, job) == bytes, "short tensor");
  for (size_t at = 0, room = 0; dtype == TF_STRING && at < count; at++) {
    TF_TString* item = (TF_TString*)TF_TensorData(tensor) + at;
    char* text = NULL;
    require(getdelim(&text, &room, 0, job) > 0, "short string");
    TF_StringInit(item);
    TF_StringCopy(item, text, strlen(text));
    free(text);
  }
  return tensor;
}

static void write_tensor(FILE* file, void* tensor) {
  TF_TString* items = TF_TensorData(tensor);
  int64_t strings = TF_TensorType(tensor) == TF_STRING ? TF_TensorElementCount(tensor) : 0;
  size_t bytes = strings ? (size_t)strings : TF_TensorByteSize(tensor);
  for (int64_t at = 0; at < strings; at++) bytes += TF_StringGetSize(&items[at]);
  fprintf(file, "%d %zu %d", TF_TensorType(tensor), bytes, TF_NumDims(tensor));
  for (int axis = 0; axis < TF_NumDims(tensor); axis++) fprintf(file, " %ld", TF_Dim(tensor, axis));
  fputc('\n', file);
  if (!strings) fwrite(items, 1, bytes, file);
  for (int64_t at = 0; at < strings; at++) {
    fwrite(TF_StringGetDataPointer(&items[at]), 1, TF_StringGetSize(&items[at]), file);
    fputc(0, file);
  }
}

static void* run_calls(void* file) {
  void *status = TF_NewStatus(), *results[MOST];
  pthread_barrier_wait(&together);
  for (int step = 0; step < rounds * call_count; step++) {
    Call* call = &calls[step % call_count];
    TF_SessionRun(call->session, NULL, call->inputs, call->tensors, call->input_count, call->outputs, results,
                  call->output_count, NULL, 0, NULL, status);
    check(status);
    for (int at = 0; at < call->output_count; at++) write_tensor(file, results[at]), TF_DeleteTensor(results[at]);
  }
  fclose(file);
  return NULL;
}

static void* load(const char* path, FILE* job, void* status) {
  const char* tag = "serve";
  void* graph = TF_NewGraph();
  void* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, path, &tag, 1, graph, NULL, status);
  check(status);
  int count;
  require(fscanf(job, "%d", &count) == 1 && call_count + count <= MOST, "bad number of calls");
  while (count--) {
    Call* call = &calls[call_count++];
    call->session = session;
    require(fscanf(job, "%d %d", &call->input_count, &call->output_count) == 2, "bad call");
    for (int at = 0; at < call->input_count; at++) {
      call->inputs[at] = read_port(job, graph);
      call->tensors[at] = read_tensor(job);
    }
    for (int at = 0; at < call->output_count; at++) call->outputs[at] = read_port(job, graph);
  }
  return session;
}

static void print_stats(void) {
  char* text = tftrt_dyn_stats_json();
  require(text != NULL, "no counters");
  puts(text);
  free(text);
}

int main(int argc, char** argv) {
  setlinebuf(stdout);
  require(tftrt_dyn_is_registered(), "the ops are not registered");
  require(argc > 4 && argc < MOST && atoi(argv[1]) <= MOST, "usage: host THREADS ROUNDS JOB MODEL...");
  int thread_count = atoi(argv[1]);
  rounds = atoi(argv[2]);
  FILE* job = fopen(argv[3], "rb");
  require(job != NULL, argv[3]);
  void *status = TF_NewStatus(), *sessions[MOST];
  for (int at = 4; at < argc; at++) sessions[at] = load(argv[at], job, status);

  pthread_t threads[MOST];
  pthread_barrier_init(&together, NULL, thread_count);
  for (int at = 0; at < thread_count; at++) {
    char* path;
    require(asprintf(&path, "%s.%d", argv[3], at) > 0, "no memory");
    pthread_create(&threads[at], NULL, run_calls, fopen(path, "wb"));
  }
  for (int at = 0; at < thread_count; at++) pthread_join(threads[at], NULL);
  print_stats();

  tftrt_dyn_wait_until_idle();
  for (int at = 4; at < argc; at++) {
    TF_CloseSession(sessions[at], status);
    TF_DeleteSession(sessions[at], status);
    check(status);
  }
  tftrt_dyn_wait_until_idle();
  print_stats();
  return 0;
}
