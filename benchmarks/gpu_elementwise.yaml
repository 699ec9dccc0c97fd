# Large element-wise chains. The report's share of the roofline is the share of the measured copy bandwidth.
devices: [gpu]
workloads:
  - {op: elementwise, expression: "a + b", shape: [8192, 4096]}
  - {op: elementwise, expression: "a + b", shape: [8192, 8192], dtype: float16}
  - {op: elementwise, expression: "gelu(a + b)", shape: [8192, 4096], operands: {b: {shape: [4096]}}}
  - {op: elementwise, expression: "gelu(a + b)", shape: [8192, 8192], operands: {b: {shape: [8192]}}, dtype: float16}
  - {op: elementwise, expression: "silu(a) * b", shape: [8192, 8192], dtype: bfloat16}
  - {op: elementwise, expression: "where(m, a * 0.125, -inf)", shape: [32, 12, 512, 512], operands: {m: {shape: [32, 1, 1, 512], dtype: bool}}, dtype: float16}
  - {op: elementwise, expression: "a * sigmoid(b)", shape: [512, 1152, 49], operands: {b: {shape: [512, 1152, 1]}}}
  - {op: elementwise, expression: a, shape: [8192, 8192], operands: {a: {dtype: float32}}, dtype: float16}
  - {op: elementwise, expression: a, shape: [128, 3136, 96], operands: {a: {strides: [301056, 1, 3136]}}}
report:
  title: Element-wise expressions
