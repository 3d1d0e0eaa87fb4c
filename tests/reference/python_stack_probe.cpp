/* PythonStack without PyTorch, for test_python_stack.py. */
#include "tools/pytorch/unfrag/native/python_stack.h"

#include <string>

extern "C" bool probe_attach()
{
    return unfrag::PythonStack::attach();
}

extern "C" void probe_detach()
{
    unfrag::PythonStack::detach();
}

extern "C" uint64_t probe_fingerprint()
{
    return unfrag::PythonStack().glance().fingerprint;
}

extern "C" bool probe_watch(const void *code)
{
    return unfrag::PythonStack::watch_method(code);
}

extern "C" const void *probe_object(bool outermost)
{
    const unfrag::PythonStack::Glance seen = unfrag::PythonStack().glance();
    return outermost ? seen.outermost : seen.innermost;
}

extern "C" const char *probe_frames()
{
    static thread_local std::string text;
    text.clear();
    unfrag::PythonStack stack;
    for (const uf_frame &frame : stack.frames())
        text += std::string(frame.file) + ":" + std::to_string(frame.line) + ":" + frame.function +
                "\n";
    return text.c_str();
}
