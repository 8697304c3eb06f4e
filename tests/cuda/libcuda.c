/* A libcuda.so.1 whose functions are those of mock_driver.py. cuda-bindings asks for each by name. */

#include <string.h>

extern int PyGILState_Ensure(void);
extern void PyGILState_Release(int);
extern void *PyImport_ImportModule(const char *);
extern void *PyObject_CallMethod(void *, const char *, const char *, ...);
extern void *PyLong_AsVoidPtr(void *);

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, void *status) {
    if (!strcmp(name, "cuGetProcAddress")) { /* cuda-bindings 12.9 asks for it, and then calls that */
        *function = cuGetProcAddress_v2;
        return 0;
    }
    int state = PyGILState_Ensure();
    void *module = PyImport_ImportModule("tests.cuda.mock_driver");
    *function = PyLong_AsVoidPtr(PyObject_CallMethod(module, "address", "s", name));
    PyGILState_Release(state);
    return 0;
}
