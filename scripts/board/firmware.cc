// A board as a user would write it, with lowpcl's header. QEMU's semihosting gives it its files:
// model.tflite, the inputs of one call after another in in.bin, and a mode in mode.txt.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lowpcl_log.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

alignas(16) static uint8_t model_bytes[1 << 20];
alignas(16) static uint8_t arena[1 << 19];

int main() {
  char mode[16] = "";
  int in_full = -1;
  fscanf(fopen("mode.txt", "r"), "%15s %d", mode, &in_full);
  fread(model_bytes, 1, sizeof model_bytes, fopen("model.tflite", "rb"));

  tflite::MicroMutableOpResolver<7> resolver;
  resolver.AddAveragePool2D();
  resolver.AddConv2D();
  resolver.AddDepthwiseConv2D();
  resolver.AddFullyConnected();
  resolver.AddReshape();
  resolver.AddSoftmax();
  resolver.AddTransposeConv();
  lowpcl::Log logger(resolver);
  const bool is_plain = strcmp(mode, "plain") == 0;
  const tflite::MicroOpResolver* kernels = &logger;
  if (is_plain) kernels = &resolver;

  tflite::MicroInterpreter interpreter(tflite::GetModel(model_bytes), *kernels, arena, sizeof arena);
  if (interpreter.AllocateTensors() != kTfLiteOk) return 1;
  printf("boot: Cortex-M4, %u bytes of arena\n", static_cast<unsigned>(interpreter.arena_used_bytes()));

  FILE* inputs = fopen("in.bin", "rb");
  while (fread(interpreter.input(0)->data.data, interpreter.input(0)->bytes, 1, inputs) == 1) {
    TfLiteStatus status;
    if (is_plain) {
      status = interpreter.Invoke();
    } else if (strcmp(mode, "digests") == 0) {
      status = logger.InvokeWithDigests(interpreter, {in_full});
    } else {
      status = logger.Invoke(interpreter);
    }
    if (status != kTfLiteOk) return 1;
    printf("inference done\n");
  }
  return 0;
}

// What a start-up file and the C++ library would provide. The core reads its stack pointer and
// its first address from this table.
extern "C" void _start();
extern "C" __attribute__((section(".vectors"))) const void* const vectors[] = {
    reinterpret_cast<void*>(0x20010000), reinterpret_cast<void*>(_start)};
extern "C" void __cxa_pure_virtual() { abort(); }
void operator delete(void*) noexcept {}
void operator delete(void*, size_t) noexcept {}
