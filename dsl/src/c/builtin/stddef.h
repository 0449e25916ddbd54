/* The compiler's small headers. size_t, ptrdiff_t and bool need no header. */
#ifndef __SONDE_STDDEF
#define __SONDE_STDDEF
#define NULL 0
#define alignas _Alignas
#define alignof _Alignof
typedef int wchar_t;
typedef struct { long long integer; long double real; } max_align_t;
#ifdef __x86_64__
typedef struct { void *opaque[3]; } va_list, __gnuc_va_list;
#else
typedef struct { void *opaque[4]; } va_list, __gnuc_va_list;
#endif
#endif
