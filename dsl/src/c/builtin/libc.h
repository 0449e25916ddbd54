/* Types of libc's that the kernel lacks, or has at another size. */
typedef long time_t, suseconds_t, clock_t, off64_t, blkcnt_t;
typedef unsigned long dev_t, ino_t, pthread_t;
typedef unsigned int id_t, useconds_t;
struct timespec { time_t tv_sec; long tv_nsec; };
struct timeval { time_t tv_sec; suseconds_t tv_usec; };
