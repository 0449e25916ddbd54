// The types and constants that a D program has without any #include.

#include <errno.h>

typedef unsigned char uchar_t;
typedef unsigned short ushort_t;
typedef unsigned int uint_t, ipaddr_t;
typedef unsigned long ulong_t, u_longlong_t, u_offset_t, user_addr_t;
typedef long longlong_t, offset_t, hrtime_t, time_t;
typedef int boolean_t, processorid_t, id_t, pri_t;
typedef char *caddr_t;
typedef struct task_struct kthread_t;
typedef struct { unsigned char s6_addr[16]; } in6_addr_t;

enum {
  // The arguments of proc:::exit.
  CLD_EXITED = 1, CLD_KILLED = 2, CLD_DUMPED = 3,
  // pr_state.
  SSLEEP = 1, SRUN = 2, SZOMB = 3, SSTOP = 4, SIDL = 5, SONPROC = 6,
  // b_flags.
  B_DONE = 0x2, B_ERROR = 0x4, B_PAGEIO = 0x10, B_PHYS = 0x20, B_READ = 0x40, B_WRITE = 0x100,
  B_ASYNC = 0x400,
  // lockstat.
  RW_WRITER = 0, RW_READER = 1,
  // tcp_flags.
  TH_FIN = 0x01, TH_SYN = 0x02, TH_RST = 0x04, TH_PUSH = 0x08, TH_ACK = 0x10, TH_URG = 0x20,
  TH_ECE = 0x40, TH_CWR = 0x80,
  // tcps_state, with Linux's numbers.
  TCP_STATE_ESTABLISHED = 1, TCP_STATE_SYN_SENT, TCP_STATE_SYN_RECEIVED, TCP_STATE_FIN_WAIT_1,
  TCP_STATE_FIN_WAIT_2, TCP_STATE_TIME_WAIT, TCP_STATE_CLOSED, TCP_STATE_CLOSE_WAIT,
  TCP_STATE_LAST_ACK, TCP_STATE_LISTEN, TCP_STATE_CLOSING,
  // uregs[], in the order of the kernel's struct pt_regs.
  R_R15 = 0, R_R14, R_R13, R_R12, R_RBP, R_RBX, R_R11, R_R10, R_R9, R_R8, R_RAX, R_RCX, R_RDX,
  R_RSI, R_RDI, R_RIP = 16, R_CS, R_RFL, R_RSP, R_SS,
  R_PC = R_RIP, R_SP = R_RSP, R_FP = R_RBP, R_PS = R_RFL, R_R0 = R_RAX, R_R1 = R_RDX
};
