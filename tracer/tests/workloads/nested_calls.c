// nested_calls: five calls of climb() inside one another, each of which first sleeps for 2 ms.
// Then two of climb_and_escape(): the outer sleeps for 20 ms, and the inner never returns.
//
// build: -O0

#include <setjmp.h>
#include <unistd.h>

static jmp_buf landing;

void climb(int depth) {
    usleep(2000);
    if (depth > 1)
        climb(depth - 1);
}

void climb_and_escape(int is_inner) {
    if (is_inner)
        longjmp(landing, 1);
    usleep(20000);
    if (setjmp(landing) == 0)
        climb_and_escape(1);
}

int main(void) {
    climb(5);
    climb_and_escape(0);
}
