/* Starts Python inside a host that has TensorFlow linked in, and lets tftrt_dyn register its ops there.
 *
 * It includes no header of Python's or TensorFlow's, so one object file serves every version of both.
 */

#define _GNU_SOURCE
#include "loader.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The runtime finds these by name. A static link keeps only what is referenced, and only addresses are taken here. */
#define TENSORFLOW_FUNCTIONS(X) \
  X(TF_AllocateOutput) \
  X(TF_AllocateTemp) \
  X(TF_DataTypeSize) \
  X(TF_DeleteStatus) \
  X(TF_DeleteTensor) \
  X(TF_Dim) \
  X(TF_GetCode) \
  X(TF_GetInput) \
  X(TF_KernelBuilder_HostMemory) \
  X(TF_Message) \
  X(TF_NewKernelBuilder) \
  X(TF_NewOpDefinitionBuilder) \
  X(TF_NewStatus) \
  X(TF_NumDims) \
  X(TF_OpDefinitionBuilderAddAttr) \
  X(TF_OpDefinitionBuilderAddInput) \
  X(TF_OpDefinitionBuilderAddOutput) \
  X(TF_OpDefinitionBuilderSetShapeInferenceFunction) \
  X(TF_OpKernelConstruction_Failure) \
  X(TF_OpKernelConstruction_GetAttrInt64List) \
  X(TF_OpKernelConstruction_GetAttrSize) \
  X(TF_OpKernelConstruction_GetAttrString) \
  X(TF_OpKernelConstruction_GetAttrTypeList) \
  X(TF_OpKernelContext_Failure) \
  X(TF_RegisterKernelBuilder) \
  X(TF_RegisterOpDefinition) \
  X(TF_SetOutput) \
  X(TF_SetStatus) \
  X(TF_ShapeInferenceContextSetUnknownShape) \
  X(TF_StringGetDataPointer) \
  X(TF_StringGetSize) \
  X(TF_TensorByteSize) \
  X(TF_TensorData)

/* These give a kernel's CUDA stream. A TensorFlow built without CUDA lacks them. */
#define TENSORFLOW_GPU_FUNCTIONS(X) \
  X(_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen9GpuDeviceEEERKT_v) \
  X(_ZNK10tensorflow20EigenGpuStreamDevice6streamEv)

#define DECLARE(name) extern void name(void);
#define DECLARE_WEAK(name) extern void name(void) __attribute__((weak));
#define ADDRESS(name) name,

TENSORFLOW_FUNCTIONS(DECLARE)
TENSORFLOW_GPU_FUNCTIONS(DECLARE_WEAK)

static void (*const volatile kept[])(void) = {TENSORFLOW_FUNCTIONS(ADDRESS) TENSORFLOW_GPU_FUNCTIONS(ADDRESS)};

static struct {
  int* Py_NoSiteFlag;
  void (*Py_InitializeEx)(int);
  int (*PyRun_SimpleStringFlags)(const char*, void*);
  void* (*PyEval_SaveThread)(void);
  int (*PyGILState_Ensure)(void);
  void (*PyGILState_Release)(int);
  void* (*PyImport_ImportModule)(const char*);
  void* (*PyObject_CallMethod)(void*, const char*, const char*, ...);
  const char* (*PyUnicode_AsUTF8)(void*);
  void (*PyErr_Print)(void);
  void (*Py_DecRef)(void*);
} python;

static int registered;

/* A second TensorFlow would abort the host, so importing it is made an ordinary error.
 * A host may export BoringSSL's symbols, as TensorFlow 2.18 does. hashlib's OpenSSL crashes unless it binds to its own.
 * `site` comes after both, as sitecustomize and .pth files may import anything.
 */
static const char kStart[] =
    "import os, site, sys\n"
    "flags = sys.getdlopenflags()\n"
    "sys.setdlopenflags(flags | os.RTLD_DEEPBIND)\n"
    "import hashlib\n"
    "sys.setdlopenflags(flags)\n"
    "sys.tftrt_dyn_in_cpp_host = True\n"
    "sys.modules['tensorflow'] = None\n"
    "if sys.flags.no_site: site.main()\n"
    "import tftrt_dyn.export.host\n";

/* NULL on success, and otherwise what to do. */
static const char* start(void) {
  const char* path = getenv("TFTRT_DYN_LIBPYTHON");
  if (!path || !*path) return "set TFTRT_DYN_LIBPYTHON to Python's shared library, such as libpython3.14.so.1.0";
  if (!dlsym(RTLD_DEFAULT, "TF_NewKernelBuilder")) return "link the program with -rdynamic";
  void* library = dlopen(path, RTLD_NOW | RTLD_GLOBAL); /* Extension modules look for Python's symbols globally. */
  if (!library) return dlerror();

#define FIND(name) (*(void**)&python.name = dlsym(library, #name))
  if (!(FIND(Py_InitializeEx) && FIND(PyRun_SimpleStringFlags) && FIND(PyEval_SaveThread) && FIND(PyGILState_Ensure) &&
        FIND(PyGILState_Release) && FIND(PyImport_ImportModule) && FIND(PyObject_CallMethod) &&
        FIND(PyUnicode_AsUTF8) && FIND(PyErr_Print) && FIND(Py_DecRef)))
    return "TFTRT_DYN_LIBPYTHON is not Python's shared library";

  if (FIND(Py_NoSiteFlag)) *python.Py_NoSiteFlag = 1; /* Python means to remove it. */
  python.Py_InitializeEx(0); /* The host keeps its signal handlers. Python is never finalised: kernels outlive main. */
  registered = python.PyRun_SimpleStringFlags(kStart, NULL) == 0;
  python.PyEval_SaveThread();
  return registered ? NULL : "put the python3 that has tftrt_dyn first on PATH, or its packages on PYTHONPATH";
}

/* A failure leaves the host running, for the models that need no engine. */
__attribute__((constructor)) static void register_ops(void) {
  (void)kept[0]; /* A read, so that --gc-sections keeps the table. */
  const char* problem = start();
  if (problem) fprintf(stderr, "tftrt_dyn: converted models will not load: %s.\n", problem);
}

/* Calls a Python function. With `wants_text`, returns a copy of the string that it gives. */
static char* call(const char* module_name, const char* function, int wants_text) {
  if (!registered) return NULL;
  int gil = python.PyGILState_Ensure();
  void* module = python.PyImport_ImportModule(module_name);
  void* result = module ? python.PyObject_CallMethod(module, function, NULL) : NULL;
  const char* text = result && wants_text ? python.PyUnicode_AsUTF8(result) : NULL;
  char* copy = text ? strdup(text) : NULL;
  if (!result) python.PyErr_Print();
  python.Py_DecRef(result);
  python.Py_DecRef(module);
  python.PyGILState_Release(gil);
  return copy;
}

int tftrt_dyn_is_registered(void) { return registered; }

char* tftrt_dyn_stats_json(void) { return call("tftrt_dyn.export.host", "stats_json", 1); }

void tftrt_dyn_wait_until_idle(void) { call("tftrt_dyn", "wait_until_idle", 0); }
