// Calls a function whose parameters take every way of being passed. Unoptimised, it has no debug
// info that says where they are at its entry.
//
// build: -O0 -g

struct floats { float x, y, z; };
struct mixed { double weight; long count; };
struct pair { long first, second; };
struct large { long words[4]; };

struct large take(struct floats floats, long a, struct mixed mixed, struct large large, long b, long c,
                  long d, struct pair pair, long e, long f) {
    return large;
}

int main(void) {
    struct large large = {{10, 11, 12, 13}};
    take((struct floats){1, 2, 3}, 1, (struct mixed){0.5, 9}, large, 2, 3, 4, (struct pair){20, 21}, 5, 6);
}
