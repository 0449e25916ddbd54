// embed_python LIBRARY ARGS...: runs Python from a shared library that it loads by itself.
// build: -O2
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    int (*python)(int, char **) = dlsym(library, "Py_BytesMain");
    return python(argc - 1, argv + 1);
}
