// Makes TFLite Micro print its input and each layer's result, for `lowpcl verify`.
//
//     #include "lowpcl_log.h"
//     static lowpcl::Log logger(resolver);
//     static tflite::MicroInterpreter interpreter(model, logger, arena, sizeof arena);
//     ...
//     logger.Invoke(interpreter);  // in the place of interpreter.Invoke(), which stays silent
//
// A result is printed as its layer ends, before another layer reuses its memory. So the arena
// need not grow, and nothing here uses the heap. The lines are lowpcl-log, version 1.
#ifndef LOWPCL_LOG_H_
#define LOWPCL_LOG_H_

#include <stddef.h>
#include <stdint.h>

#include <initializer_list>
#include <type_traits>
#include <utility>

#include "tensorflow/lite/micro/compatibility.h"
#include "tensorflow/lite/micro/memory_helpers.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_op_resolver.h"

// Called as LOWPCL_PRINTF("%s\n", line), with fewer than 128 characters.
#ifndef LOWPCL_PRINTF
#include <stdio.h>
#define LOWPCL_PRINTF printf
#endif

// How many kinds of operator the model may use. Each takes 32 bytes of static memory.
#ifndef LOWPCL_OPERATORS
#define LOWPCL_OPERATORS 32
#endif

namespace lowpcl {
namespace detail {

// TFLite Micro has renamed these two types over the years.
using Resolver = tflite::MicroOpResolver;
using Kernel = std::decay<decltype(*std::declval<Resolver&>().FindOp(""))>::type;
using Parser = decltype(std::declval<Resolver&>().GetOpDataParser(tflite::BuiltinOperator_ADD));
using Invoker = TfLiteStatus (*)(TfLiteContext*, TfLiteNode*);

struct State {
  const Kernel* originals[LOWPCL_OPERATORS];
  Kernel wrappers[LOWPCL_OPERATORS];
  const TfLiteNode* first_layer;
  uint32_t calls;  // how often the first layer has run
  uint32_t call;   // the one that is being printed, counted from 0
  uint32_t lines;  // of that call, so far
  int depth;       // layers within a layer, such as WHILE, number their tensors in another way
  bool printing;
  const std::initializer_list<int>* in_full;  // null if all tensors are
};

inline State& state() {
  static State shared;
  return shared;
}

// zlib's CRC-32, bit by bit, which needs no table.
inline uint32_t Crc32(const void* data, size_t size) {
  uint32_t crc = 0xFFFFFFFFu;
  for (size_t i = 0; i < size; i++) {
    crc ^= static_cast<const uint8_t*>(data)[i];
    for (int bit = 0; bit < 8; bit++) crc = (crc & 1) ? (crc >> 1) ^ 0xEDB88320u : crc >> 1;
  }
  return ~crc;
}

// Small printf functions lack many formats, so a line is put together here.
class Line {
 public:
  Line() { Text("lowpcl1 ").Decimal(state().call).Text(" "); }

  Line& Text(const char* text) {
    while (*text) Put(*text++);
    return *this;
  }

  Line& Decimal(uint32_t value) {
    if (value >= 10) Decimal(value / 10);
    Put(static_cast<char>('0' + value % 10));
    return *this;
  }

  Line& Hex(uint32_t value, int digits) {
    for (int i = digits - 1; i >= 0; i--) Put("0123456789abcdef"[(value >> (4 * i)) & 15]);
    return *this;
  }

  void Print() {
    const uint32_t crc = Crc32(text_, size_);
    Text(" *").Hex(crc, 8);
    text_[size_] = '\0';
    LOWPCL_PRINTF("%s\n", text_);
    state().lines++;
  }

 private:
  void Put(char character) {
    if (size_ < sizeof text_ - 1) text_[size_++] = character;
  }

  char text_[128];
  size_t size_ = 0;
};

inline void PrintBytes(int tensor, const void* data, size_t size) {
  const size_t per_line = 32;
  for (size_t start = 0; start < size; start += per_line) {
    Line line;
    line.Decimal(tensor).Text(" ").Decimal(start).Text(" ");
    for (size_t i = start; i < size && i < start + per_line; i++) {
      line.Hex(static_cast<const uint8_t*>(data)[i], 2);
    }
    line.Print();
  }
}

inline void PrintDigest(int tensor, const TfLiteIntArray* shape, const void* data, size_t size) {
  Line line;
  line.Decimal(tensor).Text(" [");
  for (int axis = 0; axis < shape->size; axis++) {
    line.Text(axis > 0 ? "," : "").Decimal(shape->data[axis]);
  }
  line.Text("] ").Hex(Crc32(data, size), 8).Print();
}

inline bool IsWantedInFull(int tensor) {
  if (state().in_full == nullptr) return true;
  for (int wanted : *state().in_full) {
    if (wanted == tensor) return true;
  }
  return false;
}

inline void PrintResult(TfLiteContext* context, int tensor) {
  const TfLiteEvalTensor* result = context->GetEvalTensor(context, tensor);
  size_t size = 0;
  if (result->data.data == nullptr) return;
  if (tflite::TfLiteEvalTensorByteLength(result, &size) != kTfLiteOk) return;
  if (IsWantedInFull(tensor)) PrintBytes(tensor, result->data.data, size);
  PrintDigest(tensor, result->dims, result->data.data, size);
}

inline TfLiteStatus RunLayer(int slot, TfLiteContext* context, TfLiteNode* layer) {
  State& shared = state();
  if (shared.first_layer == nullptr) shared.first_layer = layer;
  if (shared.first_layer == layer) shared.calls++;
  shared.depth++;
  const TfLiteStatus status = shared.originals[slot]->invoke(context, layer);
  shared.depth--;
  if (status == kTfLiteOk && shared.printing && shared.depth == 0) {
    for (int i = 0; i < layer->outputs->size; i++) PrintResult(context, layer->outputs->data[i]);
  }
  return status;
}

// A kernel is not told which kind of operator it is, so each slot has a function of its own.
template <int kSlot>
struct Slots {
  static TfLiteStatus Run(TfLiteContext* context, TfLiteNode* layer) {
    return RunLayer(kSlot, context, layer);
  }
  static Invoker At(int slot) { return slot == kSlot ? Run : Slots<kSlot + 1>::At(slot); }
};

template <>
struct Slots<LOWPCL_OPERATORS> {
  static Invoker At(int) { return nullptr; }
};

inline const Kernel* Wrapped(const Kernel* kernel) {
  if (kernel == nullptr) return nullptr;
  State& shared = state();
  for (int slot = 0; slot < LOWPCL_OPERATORS; slot++) {
    if (shared.originals[slot] != nullptr && shared.originals[slot] != kernel) continue;
    shared.originals[slot] = kernel;
    shared.wrappers[slot] = *kernel;
    shared.wrappers[slot].invoke = Slots<0>::At(slot);
    return &shared.wrappers[slot];
  }
  LOWPCL_PRINTF("%s\n", "lowpcl_log.h: too many kinds of operator; raise LOWPCL_OPERATORS");
  return nullptr;
}

}  // namespace detail

// Stands between the interpreter and your resolver. Use it for one interpreter at a time.
class Log : public tflite::MicroOpResolver {
 public:
  TF_LITE_REMOVE_VIRTUAL_DELETE

  explicit Log(const tflite::MicroOpResolver& resolver) : resolver_(resolver) {}

  // Runs the model, and prints every value.
  TfLiteStatus Invoke(tflite::MicroInterpreter& interpreter) { return Run(interpreter, nullptr); }

  // For a slow line: prints the input, one checksum a layer, and only the tensors `in_full`.
  TfLiteStatus InvokeWithDigests(tflite::MicroInterpreter& interpreter,
                                 std::initializer_list<int> in_full = {}) {
    return Run(interpreter, &in_full);
  }

  const detail::Kernel* FindOp(tflite::BuiltinOperator op) const override {
    return detail::Wrapped(resolver_.FindOp(op));
  }

  const detail::Kernel* FindOp(const char* op) const override {
    return detail::Wrapped(resolver_.FindOp(op));
  }

  detail::Parser GetOpDataParser(tflite::BuiltinOperator op) const override {
    return resolver_.GetOpDataParser(op);
  }

 private:
  TfLiteStatus Run(tflite::MicroInterpreter& interpreter,
                   const std::initializer_list<int>* in_full) {
    detail::State& shared = detail::state();
    shared.call = shared.calls;
    shared.lines = 0;
    for (size_t i = 0; i < interpreter.inputs_size(); i++) {
      const TfLiteTensor* input = interpreter.input(i);
      const int tensor = interpreter.inputs().Get(i);
      detail::PrintBytes(tensor, input->data.data, input->bytes);
      detail::PrintDigest(tensor, input->dims, input->data.data, input->bytes);
    }
    shared.in_full = in_full;
    shared.printing = true;
    const TfLiteStatus status = interpreter.Invoke();
    shared.printing = false;
    if (shared.calls == shared.call) {
      LOWPCL_PRINTF("%s\n", "lowpcl_log.h: no layer ran; give the interpreter this Log as resolver");
    } else if (status == kTfLiteOk) {
      detail::Line().Text("end ").Decimal(shared.lines).Print();
    }
    return status;
  }

  const tflite::MicroOpResolver& resolver_;
};

}  // namespace lowpcl

#endif  // LOWPCL_LOG_H_
