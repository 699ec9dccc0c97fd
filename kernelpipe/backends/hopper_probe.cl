// Loads a 64×64 box through a tensor map, and multiplies its first 16 columns by those of its first 8 rows.
// A load that never lands gives wrong sums, and no trap.
typedef struct { ulong16 words; ulong address; } TensorMap;

kernel __attribute__((reqd_work_group_size(128, 1, 1))) void probe(global const half *box, TensorMap passed,
                                                                   global float4 *sums) {
  if (passed.address != (ulong)box) return;
  ulong map;
  asm("{.reg .u64 at; mov.u64 at, probe_param_1; cvta.param.u64 %0, at;}" : "=l"(map));
  local ulong memory[(1024 + 8192 + 8) / 8];
  const uint at = ((uint)(size_t)memory + 1023) / 1024 * 1024, landed = at + 8192;
  if (get_local_id(0) == 0)
    asm volatile("mbarrier.init.shared::cta.b64 [%1], 1;\nfence.proxy.async;\n"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%1], 8192;\n"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %3}], [%1];"
                 ::"r"(at), "r"(landed), "l"(map), "r"(0) : "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  uint done = 0;
  for (int poll = 0; !done && poll < 1 << 20; poll++)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0, 1000; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(landed) : "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  float a = 0, b = 0, c = 0, d = 0;
  asm volatile("//90a wgmma.fence.sync.aligned;\n"
               "//90a wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;\n"
               "//90a wgmma.commit_group.sync.aligned;\n//90a wgmma.wait_group.sync.aligned 0;"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(1ul << 62 | 64ul << 32 | 1 << 16 | (at & 0x3ffff) / 16) : "memory");
  sums[get_local_id(0)] = (float4)(a, b, c, d);
}
