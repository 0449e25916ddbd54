// pipes: opens 50 pipes and closes 30. It then prints "opened", and waits for the end of input.

#include <unistd.h>

int main(void) {
    int ends[2];
    for (int i = 0; i < 50; i++) {
        if (pipe(ends) != 0)
            return 1;
        if (i < 30)
            close(ends[0]), close(ends[1]);
    }
    return write(2, "opened\n", 7) < 0 || read(0, ends, 1) < 0;
}
