#include "python_stack.h"

#include <fcntl.h>

#include <cstring>
#include <unordered_map>

/* Declared here because many machines lack Python.h. All have been exported since Python 3.9. */
extern "C" {
struct PyObject;
extern char PyCode_Type[];

/* These read only what is immutable or the thread's own, and so need no GIL. */
const char *PyGILState_GetThisThreadState();
int PyCode_Addr2Line(const char *code, int byte_offset);
ssize_t PyUnicode_GetLength(PyObject *text);
uint32_t PyUnicode_ReadChar(PyObject *text, ssize_t index);

PyObject *PyEval_GetFrame();
PyObject *PyFrame_GetBack(PyObject *frame);
PyObject *PyFrame_GetCode(PyObject *frame);
int PyFrame_GetLineNumber(PyObject *frame);
PyObject *PyObject_GetAttrString(PyObject *object, const char *name);
void Py_DecRef(PyObject *object);
}

namespace unfrag
{
namespace
{

/* Offsets that the stable ABI fixes. Free-threaded builds differ, and attach() refuses them. */
constexpr size_t OBJECT_TYPE = 8, TYPE_NAME = 24, TYPE_BASIC_SIZE = 32, TYPE_DEALLOCATOR = 48;

constexpr size_t MOST_FRAMES = 512;
constexpr size_t NOWHERE = SIZE_MAX;

enum class Position { BYTE_INDEX, INSTRUCTION_INDEX, POINTER };

/* Offsets within an interpreter's frame. */
struct Shape {
    size_t hop; /* the thread points to a struct that has its frame here; NOWHERE: to the frame */
    size_t code, previous, position;
    Position unit;
};

constexpr Shape SHAPES[] = {
    {NOWHERE, 0, 8, 56, Position::POINTER},             /* since 3.13 */
    {0, 0, 8, 56, Position::POINTER},                   /* 3.12 */
    {8, 32, 48, 56, Position::POINTER},                 /* 3.11 */
    {NOWHERE, 32, 24, 96, Position::INSTRUCTION_INDEX}, /* 3.10 */
    {NOWHERE, 32, 24, 104, Position::BYTE_INDEX},       /* 3.9 */
};

/* The thread's pointer to its frames is searched for in this much of its state. */
constexpr size_t THREAD_STATE_BYTES = 256;

/* A frame's variables begin within this much of it. */
constexpr size_t FRAME_HEADER_BYTES = 512;

struct Names {
    std::string file, function;
};

struct Interpreter {
    BriefLock mutex;
    bool attached = false;
    Shape shape{};
    size_t top = 0;                /* in a thread's state */
    size_t file = 0, function = 0; /* in a code object */
    const char *method = nullptr;  /* the watched code */
    size_t first_argument = 0;     /* in a frame */
    /* All code in any stack that frames() has given. Another may take the address of one that
     * dies, so each death starts a new era of fingerprints. */
    std::unordered_map<const char *, Names> known;
    uint64_t era = 1;
};

void (*deallocate_code)(const char *);

template <class T = const char *> T field(const char *object, size_t offset)
{
    T value;
    memcpy(&value, object + offset, sizeof value);
    return value;
}

/* Since 3.14 the low bits of a frame's references are flags. */
const char *untagged(const char *reference)
{
    return reference - (reinterpret_cast<uintptr_t>(reference) & 3);
}

/* Below 1 where there is none. */
int line_at(const char *code, Position unit, uint64_t position)
{
    int64_t offset = static_cast<int32_t>(position);
    if (unit == Position::INSTRUCTION_INDEX)
        offset *= 2;
    else if (unit == Position::POINTER) /* the instructions follow the code object */
        offset = static_cast<int64_t>(position - reinterpret_cast<uintptr_t>(code) -
                                      field<size_t>(PyCode_Type, TYPE_BASIC_SIZE));
    return offset < -2 || offset > INT32_MAX ? 0 : PyCode_Addr2Line(code, static_cast<int>(offset));
}

std::string utf8_of(PyObject *text)
{
    std::string bytes;
    for (ssize_t i = 0, length = PyUnicode_GetLength(text); i < length; i++) {
        uint32_t c = PyUnicode_ReadChar(text, i);
        /* Python keeps a file name's undecodable bytes as U+DC80 to U+DCFF. */
        if (c < 0x80 || (c >= 0xdc80 && c <= 0xdcff)) {
            bytes += static_cast<char>(c);
            continue;
        }
        int more = c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
        bytes += static_cast<char>((0xff80U >> more) | (c >> (6 * more)));
        while (more--)
            bytes += static_cast<char>(0x80 | ((c >> (6 * more)) & 0x3f));
    }
    return bytes;
}

/* Takes the place of the code type's deallocator: without the GIL, code cannot be kept alive. */
void forget_code(const char *code)
{
    auto &python = immortal<Interpreter>();
    if (!in_forked_child) {
        std::lock_guard<BriefLock> lock(python.mutex);
        python.era += python.known.erase(code);
    }
    deallocate_code(code);
}

/* ---- Finding the layout ---- */

/* Follows pointers that may be wild. The kernel copies, so a bad one gives null and no signal. */
class CarefulReader
{
  public:
    CarefulReader()
    {
        if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
            ends[0] = ends[1] = -1;
    }
    CarefulReader(const CarefulReader &) = delete;
    ~CarefulReader()
    {
        close(ends[0]);
        close(ends[1]);
    }

    const char *operator()(const char *object, size_t offset) const
    {
        const char *value = nullptr;
        bool whole = object && write(ends[1], object + offset, sizeof value) > 0 &&
                     read(ends[0], &value, sizeof value) == sizeof value;
        return whole ? value : nullptr;
    }

  private:
    int ends[2];
};

struct Call {
    const char *code;
    int line;
};

/* The frames keep the code alive. */
std::vector<Call> calls_by_the_api()
{
    std::vector<Call> calls;
    for (PyObject *frame = PyEval_GetFrame(); frame;) {
        PyObject *code = PyFrame_GetCode(frame);
        calls.push_back({reinterpret_cast<const char *>(code), PyFrame_GetLineNumber(frame)});
        Py_DecRef(code);
        frame = PyFrame_GetBack(frame);
        Py_DecRef(frame);
    }
    return calls;
}

/* The interpreter has frames of its own, which its API leaves out: at most two for each call. */
bool leads_through(const CarefulReader &follow, const char *top, const Shape &shape,
                   const std::vector<Call> &calls)
{
    const char *frame = shape.hop == NOWHERE ? top : follow(top, shape.hop);
    size_t found = 0;
    for (size_t left = 3 * calls.size() + 1; frame && left; left--) {
        const char *code = untagged(follow(frame, shape.code));
        auto position = reinterpret_cast<uintptr_t>(follow(frame, shape.position));
        if (found < calls.size() && code == calls[found].code &&
            line_at(code, shape.unit, position) == calls[found].line)
            found++;
        frame = follow(frame, shape.previous);
    }
    return !frame && found == calls.size();
}

size_t offset_of_attribute(const char *code, const char *name)
{
    auto *object = reinterpret_cast<PyObject *>(const_cast<char *>(code));
    PyObject *value = PyObject_GetAttrString(object, name);
    Py_DecRef(value);
    for (size_t at = 0; at < field<size_t>(PyCode_Type, TYPE_BASIC_SIZE); at += sizeof value)
        if (field<PyObject *>(code, at) == value)
            return at;
    return NOWHERE;
}

bool find_layout(Interpreter &python)
{
    CarefulReader follow;
    const char *type_name = follow(field(PyCode_Type, TYPE_NAME), 0);
    if (memcmp(&type_name, "code", sizeof "code") != 0)
        return false;
    std::vector<Call> calls = calls_by_the_api();
    if (calls.empty())
        return false;
    python.file = offset_of_attribute(calls[0].code, "co_filename");
    python.function = offset_of_attribute(calls[0].code, "co_name");
    if (python.file == NOWHERE || python.function == NOWHERE)
        return false;
    for (size_t top = 0; top < THREAD_STATE_BYTES; top += sizeof(void *))
        for (const Shape &shape : SHAPES)
            if (leads_through(follow, follow(PyGILState_GetThisThreadState(), top), shape, calls)) {
                python.top = top;
                python.shape = shape;
                return true;
            }
    return false;
}

} // namespace

const char *class_name(const void *object)
{
    return field(field(static_cast<const char *>(object), OBJECT_TYPE), TYPE_NAME);
}

bool PythonStack::attach()
{
    auto &python = immortal<Interpreter>();
    if (!find_layout(python))
        return false;
    std::lock_guard<BriefLock> lock(python.mutex);
    if (!deallocate_code) {
        auto *replacement = forget_code;
        memcpy(&deallocate_code, PyCode_Type + TYPE_DEALLOCATOR, sizeof replacement);
        memcpy(PyCode_Type + TYPE_DEALLOCATOR, &replacement, sizeof replacement);
    }
    python.attached = true;
    return true;
}

void PythonStack::detach()
{
    auto &python = immortal<Interpreter>();
    std::lock_guard<BriefLock> lock(python.mutex);
    python.attached = false;
}

bool PythonStack::watch_method(const void *code)
{
    auto &python = immortal<Interpreter>();
    CarefulReader follow;
    PythonStack stack;
    for (size_t at = 0; at < FRAME_HEADER_BYTES; at += sizeof code)
        if (untagged(follow(stack.innermost, at)) == code) {
            python.method = static_cast<const char *>(code);
            python.first_argument = at;
            return true;
        }
    return false;
}

PythonStack::PythonStack() : lock(immortal<Interpreter>().mutex)
{
    const auto &python = immortal<Interpreter>();
    const char *thread = python.attached ? PyGILState_GetThisThreadState() : nullptr;
    innermost = thread ? field(thread, python.top) : nullptr;
    if (innermost && python.shape.hop != NOWHERE)
        innermost = field(innermost, python.shape.hop);
}

PythonStack::Glance PythonStack::glance() const
{
    const auto &python = immortal<Interpreter>();
    const Shape shape = python.shape;
    uint64_t hash = hash_with(0, python.era);
    const char *inner = nullptr, *outer = nullptr;
    size_t left = MOST_FRAMES;
    for (const char *frame = innermost; frame && left--; frame = field(frame, shape.previous)) {
        /* A pointer into the code names both the code and the place. */
        if (shape.unit != Position::POINTER)
            hash = hash_with(hash_with(hash, field<uint64_t>(frame, shape.code)),
                             field<uint32_t>(frame, shape.position));
        else
            hash = hash_with(hash, field<uint64_t>(frame, shape.position));
        if (python.method && untagged(field(frame, shape.code)) == python.method) {
            outer = untagged(field(frame, python.first_argument));
            inner = inner ? inner : outer;
        }
    }
    return {hash, inner, outer};
}

std::vector<uf_frame> PythonStack::frames() const
{
    auto &python = immortal<Interpreter>();
    const Shape shape = python.shape;
    std::vector<uf_frame> frames;
    size_t left = MOST_FRAMES;
    for (const char *frame = innermost; frame && left--; frame = field(frame, shape.previous)) {
        const char *code = untagged(field(frame, shape.code));
        if (!code || field(code, OBJECT_TYPE) != PyCode_Type)
            continue;
        auto known = python.known.find(code);
        if (known == python.known.end()) {
            Names names{utf8_of(field<PyObject *>(code, python.file)),
                        utf8_of(field<PyObject *>(code, python.function))};
            known = python.known.emplace(code, std::move(names)).first;
        }
        const Names &names = known->second;
        int line = line_at(code, shape.unit, field<uint64_t>(frame, shape.position));
        /* The interpreter's own frames have no lines, or in 3.12 this file. */
        if (line > 0 && names.file != "<shim>")
            frames.push_back(
                {names.function.c_str(), names.file.c_str(), static_cast<uint32_t>(line)});
    }
    return frames;
}

} // namespace unfrag
