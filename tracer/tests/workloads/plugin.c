// Libraries that `chain dlopen` loads. They differ only in the name of one function.
// build: -shared -fPIC -O2 -DNAME=in_first
// build second: -shared -fPIC -O2 -DNAME=in_second

__attribute__((noipa)) static void NAME(void (*callback)(void)) {
    callback();
    __asm__ volatile("");
}

void plugin(void (*callback)(void)) {
    NAME(callback);
    __asm__ volatile("");
}
