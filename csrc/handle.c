/* The base type of every guard. It holds the token, and does the usual open and close without
 * running any Python. Whatever else happens goes to a method in acl_guard/guards/_base.py:
 *
 *   _open(...)      the arguments are not just a size and a device
 *   _refused(...)   the acquisition failed
 *   _close(...)     there is more to do than one release call, or that call failed
 *   _abandon()      it is being destroyed while it has a token */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <structmember.h>

#include "layout.h"

#include "api.h"

typedef struct {
    PyObject base;
    unsigned long long token, nbytes;
    bool is_acquired; /* By us, so the token is this object's to release. */
    PyObject *weak_references;
} handle;

static PyObject *scope_variable, *own_close, *public_close_name;
static PyObject *acquirer_name, *open_name, *close_name, *closed_name, *device_name, *is_place_name;

static uint64_t current_scope(void) {
    PyObject *value = NULL;
    PyContextVar_Get(scope_variable, NULL, &value); /* It has a default, so this cannot fail. */
    uint64_t scope = PyLong_AsUnsignedLong(value);
    Py_DECREF(value);
    return scope;
}

/* Call `function(&handle, a, b)` in the context of the token `place`, or else the thread's. */
static int acquire(handle *self, int function, uint64_t a, uint64_t b, uint64_t place) {
    uint64_t scope = current_scope();
    if (ag_row_of(function)->bytes) {
        self->nbytes = a;
        a = a ? a : 1; /* The runtime refuses 0 bytes, and an empty buffer needs an address. */
    }
    PyThreadState *thread = PyEval_SaveThread();
    int64_t token = ag_guard_acquire(place, function, a, b, scope);
    PyEval_RestoreThread(thread);

    if (token < 0) {
        PyObject *value = PyObject_CallMethod((PyObject *)self, "_refused", "L(KiKKK)",
                                              (long long)-token, place, function, a, b, scope);
        token = value ? PyLong_AsLong(value) : -1;
        Py_XDECREF(value);
        if (token < 0)
            return -1;
    }
    self->token = (uint64_t)token;
    self->is_acquired = true;
    return 0;
}

static bool read_words(uint64_t words[4], PyObject *const *args, Py_ssize_t count) {
    for (Py_ssize_t at = 0; at < count && at < 4; at++)
        if ((words[at] = PyLong_AsUnsignedLong(args[at])) == UINT64_MAX && PyErr_Occurred())
            return false;
    return true;
}

static PyObject *handle_acquire(handle *self, PyObject *const *args, Py_ssize_t count) {
    uint64_t words[4] = {0};
    if (!read_words(words, args, count) ||
        acquire(self, (int)words[0], words[1], words[2], words[3]) < 0)
        return NULL;
    Py_RETURN_NONE;
}

/* `_lease(idle, pool)` takes the last token of a list on lease from the pool of that number, in one
 * step that Ctrl-C cannot split. Returns a status. The token stays in the list after a failure,
 * unless it is stale. An empty list is AG_BUSY. */
static PyObject *handle_lease(handle *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyList_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "_lease takes a list and a number");
    Py_ssize_t last = PyList_GET_SIZE(args[0]) - 1;
    if (last < 0)
        return PyLong_FromLong(AG_BUSY);
    uint64_t words[4] = {0};
    if (!read_words(words, (PyObject *[]){PyList_GET_ITEM(args[0], last), args[1]}, 2))
        return NULL;
    int64_t token = ag_guard_transfer(words[0], current_scope(), words[1]);
    self->is_acquired = token > 0;
    self->token = token > 0 ? (uint64_t)token : 0;
    if ((token > 0 || token == -AG_CLOSED) && PyList_SetSlice(args[0], last, last + 1, NULL) < 0)
        return NULL;
    return PyLong_FromLong(token > 0 ? 0 : -token);
}

/* `collect(pool, notes)` moves the core's notes of a pool's leases to the end of a list. Through
 * cffi they would be a result, which Ctrl-C could lose. */
static PyObject *collect(PyObject *module, PyObject *args) {
    (void)module;
    unsigned long long pool;
    PyObject *notes;
    if (!PyArg_ParseTuple(args, "KO!", &pool, &PyList_Type, &notes))
        return NULL;
    uint64_t words[3 * 64];
    size_t count;
    do {
        count = ag_guard_collect(pool, words, Py_ARRAY_LENGTH(words));
        for (size_t at = 0; at < count; at += 3) {
            PyObject *note = Py_BuildValue("kkk", words[at], words[at + 1], words[at + 2]);
            int status = note ? PyList_Append(notes, note) : -1;
            Py_XDECREF(note);
            if (status < 0)
                return NULL;
        }
    } while (count == Py_ARRAY_LENGTH(words));
    Py_RETURN_NONE;
}

/* The `__slots__` of a guard start as None, so that it needs no Python to set them. */
static PyObject *handle_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)args, (void)keywords;
    PyObject *self = type->tp_alloc(type, 0);
    for (; self && type->tp_flags & Py_TPFLAGS_HEAPTYPE; type = type->tp_base)
        for (const PyMemberDef *slot = type->tp_members; slot && slot->name; slot++)
            if (slot->type == T_OBJECT_EX)
                *(PyObject **)((char *)self + slot->offset) = Py_NewRef(Py_None);
    return self;
}

/* The token of an open Device or Context that is given as the one keyword, `device`; else 0. */
static uint64_t place_in(PyObject *const *values, PyObject *keywords) {
    bool is_place = PyTuple_GET_SIZE(keywords) == 1 &&
                    PyTuple_GET_ITEM(keywords, 0) == device_name &&
                    _PyType_Lookup(Py_TYPE(values[0]), is_place_name) == Py_True;
    return is_place ? ((handle *)values[0])->token : 0;
}

/* The usual arguments are the size, if the class's acquirer takes one, and perhaps a device. */
static int open_handle(handle *self, PyObject *const *args, size_t flags, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    PyObject *acquirer = _PyType_Lookup(Py_TYPE(self), acquirer_name);
    int function = acquirer ? (int)PyLong_AsLong(acquirer) : 0, overflow;
    uint64_t place = keywords ? place_in(args + count, keywords) : 0;
    if (function > 0 && (place || !keywords) && count == (ag_row_of(function)->bytes != 0)) {
        long size = !count                       ? 0
                    : PyLong_CheckExact(args[0]) ? PyLong_AsLongAndOverflow(args[0], &overflow)
                                                 : -1;
        if (size >= 0)
            return acquire(self, function, (uint64_t)size, 0, place);
    }
    PyObject *method = PyObject_GetAttr((PyObject *)self, open_name);
    PyObject *result = method ? PyObject_Vectorcall(method, args, flags, keywords) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int handle_init(handle *self, PyObject *args, PyObject *keywords);

/* Calling a class, without the tuple and the dict that `__new__` and `__init__` would need. */
static PyObject *construct(PyObject *class, PyObject *const *args, size_t flags,
                           PyObject *keywords) {
    PyTypeObject *type = (PyTypeObject *)class;
    if (type->tp_new != handle_new || type->tp_init != (initproc)handle_init) {
        type->tp_vectorcall = NULL; /* The class has its own. */
        return PyObject_Vectorcall(class, args, flags, keywords);
    }
    PyObject *self = handle_new(type, NULL, NULL);
    if (self && open_handle((handle *)self, args, flags, keywords) < 0)
        Py_CLEAR(self);
    return self;
}

/* Python classes do not inherit `tp_vectorcall`, so each gets it with its first instance. */
static int handle_init(handle *self, PyObject *args, PyObject *keywords) {
    Py_TYPE(self)->tp_vectorcall = construct;
    PyObject *method = PyObject_GetAttr((PyObject *)self, open_name);
    PyObject *result = method ? PyObject_Call(method, args, keywords) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* `error` is the exception of the `with` block, or None. */
static PyObject *close_now(handle *self, PyObject *error) {
    int status = 0;
    if (self->is_acquired) {
        uint64_t token = self->token;
        PyThreadState *thread = PyEval_SaveThread();
        status = token ? ag_guard_close(token) : 0;
        PyEval_RestoreThread(thread);
        if (!status) {
            self->token = 0;
            Py_RETURN_NONE;
        }
    }
    PyObject *args[] = {(PyObject *)self, PyLong_FromLong(status), error};
    PyObject *result = args[1] ? PyObject_VectorcallMethod(close_name, args, 3, NULL) : NULL;
    Py_XDECREF(args[1]);
    return result;
}

static PyObject *handle_close(handle *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"timeout", NULL};
    PyObject *timeout = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:close", names, &timeout))
        return NULL;
    return timeout ? PyObject_CallMethod((PyObject *)self, "_close", "iOO", 0, Py_None, timeout)
                   : close_now(self, Py_None);
}

static PyObject *handle_exit(handle *self, PyObject *const *args, Py_ssize_t count) {
    PyObject *error = count > 1 ? args[1] : Py_None;
    if (_PyType_Lookup(Py_TYPE(self), public_close_name) == own_close)
        return close_now(self, error);
    return PyObject_CallMethod((PyObject *)self, "_close", "OO", Py_None, error);
}

static PyObject *handle_closed(handle *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(!ag_guard_handle(self->token));
}

static PyObject *handle_enter(handle *self, PyObject *unused) {
    (void)unused;
    if (self->is_acquired && self->token && self->nbytes) /* A stale buffer says so when used. */
        return Py_NewRef(self);
    PyObject *closed = self->is_acquired ? handle_closed(self, NULL)
                                         : PyObject_GetAttr((PyObject *)self, closed_name);
    if (!closed)
        return NULL;
    bool is_closed = closed == Py_True;
    Py_DECREF(closed);
    if (!is_closed)
        return Py_NewRef(self);
    PyObject *error = PyObject_CallMethod((PyObject *)self, "_closed_error", NULL);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static void handle_finalize(handle *self) {
    if (!self->token)
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *result = PyObject_CallMethod((PyObject *)self, "_abandon", NULL);
    /* Late in the interpreter's exit the method, or what it needs, may be gone. */
    if (!result && !PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_WriteUnraisable((PyObject *)self);
    Py_XDECREF(result);
    PyErr_Restore(type, value, traceback);
}

static void handle_dealloc(handle *self) {
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    Py_TYPE(self)->tp_free(self);
}

PyDoc_STRVAR(close_doc,
             "close($self, /, timeout=60)\n--\n\n"
             "Wait up to `timeout` seconds for its work, then release it.\n\n"
             "Closing twice is harmless. If the wait fails or runs out, this raises `AclError`,\n"
             "and the handle stays allocated and is reported until a later close succeeds.");

#define FUNCTION(name) ((PyCFunction)(void (*)(void))(name))

static PyMethodDef methods[] = {
    {"_acquire", FUNCTION(handle_acquire), METH_FASTCALL, NULL},
    {"_lease", FUNCTION(handle_lease), METH_FASTCALL, NULL},
    {"close", FUNCTION(handle_close), METH_VARARGS | METH_KEYWORDS, close_doc},
    {"__enter__", FUNCTION(handle_enter), METH_NOARGS, NULL},
    {"__exit__", FUNCTION(handle_exit), METH_FASTCALL, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_token", T_ULONGLONG, offsetof(handle, token), 0, NULL},
    {"_nbytes", T_ULONGLONG, offsetof(handle, nbytes), 0, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"closed", (getter)handle_closed, NULL,
     "Whether it was closed, or other code has released its handle or reset its device.", NULL},
    {0},
};

static PyTypeObject handle_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "_acl_guard._handle.Handle",
    .tp_basicsize = sizeof(handle),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_weaklistoffset = offsetof(handle, weak_references),
    .tp_new = handle_new,
    .tp_init = (initproc)handle_init,
    .tp_finalize = (destructor)handle_finalize,
    .tp_dealloc = (destructor)handle_dealloc,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = properties,
};

/* A second module in the file of the cffi binding, so that both use the same core. */
PyMODINIT_FUNC PyInit__handle(void) {
    static PyMethodDef functions[] = {{"collect", collect, METH_VARARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_handle", .m_size = -1,
                                     .m_methods = functions};
    const struct {
        PyObject **name;
        const char *text;
    } names[] = {{&acquirer_name, "_acquirer"}, {&open_name, "_open"},    {&close_name, "_close"},
                 {&is_place_name, "_is_place"}, {&closed_name, "closed"}, {&device_name, "device"},
                 {&public_close_name, "close"}};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(names); at++)
        if (!(*names[at].name = PyUnicode_InternFromString(names[at].text)))
            return NULL;
    PyObject *module = NULL;
    if (!(scope_variable = PyContextVar_New("acl_guard.scope", PyLong_FromLong(0))) ||
        !(module = PyModule_Create(&definition)) || PyModule_AddType(module, &handle_type) < 0 ||
        PyModule_AddObjectRef(module, "current_scope", scope_variable) < 0)
        Py_CLEAR(module);
    own_close = module ? _PyType_Lookup(&handle_type, public_close_name) : NULL;
    return module;
}
