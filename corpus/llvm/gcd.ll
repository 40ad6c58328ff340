; Euclid's algorithm: a loop whose length differs from thread to thread.
target triple = "nvptx64-nvidia-cuda"

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()

define ptx_kernel void @gcd(i32 addrspace(1)* %left, i32 addrspace(1)* %right, i32 addrspace(1)* %out) {
entry:
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %left.at = getelementptr i32, i32 addrspace(1)* %left, i32 %thread
  %right.at = getelementptr i32, i32 addrspace(1)* %right, i32 %thread
  %first = load i32, i32 addrspace(1)* %left.at
  %second = load i32, i32 addrspace(1)* %right.at
  br label %test

test:
  %dividend = phi i32 [ %first, %entry ], [ %divisor, %step ]
  %divisor = phi i32 [ %second, %entry ], [ %remainder, %step ]
  %finished = icmp eq i32 %divisor, 0
  br i1 %finished, label %done, label %step

step:
  %remainder = urem i32 %dividend, %divisor
  br label %test

done:
  %out.at = getelementptr i32, i32 addrspace(1)* %out, i32 %thread
  store i32 %dividend, i32 addrspace(1)* %out.at
  ret void
}
