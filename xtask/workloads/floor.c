// floor TRACEPOINT_ID...: keeps an empty BPF program on each tracepoint until it is interrupted.
// No tracer that attaches there can cost less. A name in place of an id is a raw tracepoint.

#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void leave(int signal) { _exit(0); }

int main(int argc, char **argv) {
    struct bpf_insn return_zero[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0},
        {.code = BPF_JMP | BPF_EXIT},
    };
    static union bpf_attr load;
    load.insn_cnt = 2;
    load.insns = (unsigned long)return_zero;
    load.license = (unsigned long)"Dual MIT/GPL";

    for (int i = 1; i < argc; i++) {
        int is_raw = atol(argv[i]) == 0;
        load.prog_type = is_raw ? BPF_PROG_TYPE_RAW_TRACEPOINT : BPF_PROG_TYPE_TRACEPOINT;
        int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
        static union bpf_attr raw;
        raw.raw_tracepoint.name = (unsigned long)argv[i];
        raw.raw_tracepoint.prog_fd = program;
        struct perf_event_attr point = {
            .type = PERF_TYPE_TRACEPOINT, .size = sizeof point, .config = atol(argv[i])};
        int event = is_raw ? syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &raw, sizeof raw)
                           : syscall(SYS_perf_event_open, &point, -1, 0, -1, 0);
        if (event < 0 || (!is_raw && ioctl(event, PERF_EVENT_IOC_SET_BPF, program))) {
            perror("cannot attach an empty program");
            return 1;
        }
    }
    signal(SIGINT, leave);
    fprintf(stderr, "Attached %d probes\n", argc - 1);
    pause();
}
