(* What is claimed. This is the only file that a reader has to audit.
   Each claim follows a comment "book: ANCHOR", which names the book's statement, and any narrowing of it.
   A claim called Name counts as proved if the other files hold a theorem called name, of just that type. *)
From Coq Require Import Reals List. Import ListNotations. Open Scope R_scope.

Definition sum {T} (xs : list T) (f : T -> R) : R := fold_right (fun x r => f x + r) 0 xs.

(* A distribution on Z with finitely many atoms, of any real probabilities. *)
Record distribution (Z : Type) := {
  atoms : list Z;  mass : Z -> R;
  mass_nonneg : forall z, 0 <= mass z;  mass_total : sum atoms mass = 1 }.
Arguments atoms {Z}. Arguments mass {Z}.

Section Definitions.
  Context {Z : Type} (P : distribution Z).
  Definition mean (f : Z -> R) : R := sum (atoms P) (fun z => mass P z * f z).
  (* The mean of F over a sample, which is a list of m independent draws. *)
  Fixpoint sample_mean (m : nat) (F : list Z -> R) : R :=
    match m with O => F [] | S n => mean (fun z => sample_mean n (fun s => F (z :: s))) end.
  (* The probability that F(sample) <= b. *)
  Definition prob_le (m : nat) (F : list Z -> R) (b : R) : R :=
    sample_mean m (fun s => if Rle_dec (F s) b then 1 else 0).

  (* loss s z is l(A_s, z). loss_out s1 s2 z is the loss at z after the point between s1 and s2
     is removed: loss (s1 ++ s2) z, or that of any other predictor that does not see the point. *)
  Context (m : nat) (loss : list Z -> Z -> R) (loss_out : list Z -> list Z -> Z -> R).
  Definition gap (s : list Z) : R := mean (loss s) - sum s (loss s) / INR m.
  Definition H1 (M_l : R) : Prop := forall s z, length s = m -> 0 <= loss s z <= M_l.
  Definition H2 (beta : Z -> Z -> R) (M_beta : R) : Prop :=
    (forall x z, 0 <= beta x z <= M_beta) /\
    forall s1 x s2 z, length (s1 ++ x :: s2) = m ->
      Rabs (loss (s1 ++ x :: s2) z - loss_out s1 s2 z) <= beta x z / INR m.
End Definitions.

Definition bound_3 (m M_l M_beta B D Q delta1 delta2 : R) : R :=
  (M_l + 2 * M_beta / m) * sqrt (ln (1 / delta1) / (2 * m))
  + (3 * B + D) / m + Q / m * sqrt (2 * (1 - delta2) / delta2).

(* book: theorem-3 *)
Definition Theorem_3 : Prop :=
  forall Z (P : distribution Z) m loss loss_out beta M_l M_beta B D Q delta1 delta2,
  (1 <= m)%nat -> H1 m loss M_l -> H2 m loss loss_out beta M_beta ->
  (forall x, mean P (beta x) <= B) -> mean P (fun z => beta z z) <= D ->
  sqrt (mean P (fun x => mean P (fun z => beta x z ^ 2))) <= Q ->
  0 < delta1 -> 0 < delta2 -> delta1 + delta2 < 1 ->
  prob_le P m (gap P m loss) (bound_3 (INR m) M_l M_beta B D Q delta1 delta2) >= 1 - (delta1 + delta2).

Definition bound_3_1 (m M_l B eta delta : R) : R :=
  2 * B / m + 2 * (2 * B + eta + M_l) * sqrt (2 * ln (2 / delta) / m).

(* The threshold m0 is chosen before the space, the distribution and the algorithm. *)
(* book: theorem-a1, without its explicit conditions on m *)
Definition Theorem_3_1_for_large_m : Prop :=
  forall M_l M_beta B delta eta, 0 < delta < 1 -> 0 < eta -> exists m0, forall m, (m0 <= m)%nat ->
  forall Z (P : distribution Z) loss loss_out beta,
  H1 m loss M_l -> H2 m loss loss_out beta M_beta -> (forall x, mean P (beta x) <= B) ->
  prob_le P m (gap P m loss) (bound_3_1 (INR m) M_l B eta delta) >= 1 - delta.

(* Here beta is the constant M_beta, which is uniform stability, and B is any number from 0. *)
(* book: corollary-uniform *)
Definition Uniform_stability_suffices : Prop :=
  forall M_l M_beta delta eta, 0 < delta < 1 -> 0 < eta -> exists m0, forall m, (m0 <= m)%nat ->
  forall Z (P : distribution Z) loss loss_out B,
  H1 m loss M_l -> H2 m loss loss_out (fun _ _ => M_beta) M_beta -> 0 <= B ->
  prob_le P m (gap P m loss) (bound_3_1 (INR m) M_l B eta delta) >= 1 - delta.

Definition bound_uniform (m M_l M_beta delta : R) : R :=
  2 * M_beta / m + (4 * M_beta + M_l) * sqrt (ln (1 / delta) / (2 * m)).

(* book: theorem-uniform *)
Definition Uniform_stability_bound : Prop :=
  forall Z (P : distribution Z) m loss loss_out M_l M_beta delta,
  (1 <= m)%nat -> H1 m loss M_l -> H2 m loss loss_out (fun _ _ => M_beta) M_beta -> 0 < delta < 1 ->
  prob_le P m (gap P m loss) (bound_uniform (INR m) M_l M_beta delta) >= 1 - delta.

(* book: erratum-1, the first counterexample *)
Definition Expected_gap_can_exceed_2B_over_m : Prop :=
  exists Z (P : distribution Z) m loss beta B,
  (1 <= m)%nat /\ H1 m loss 1 /\ H2 m loss (fun s1 s2 => loss (s1 ++ s2)) beta 1 /\
  (forall x, mean P (beta x) <= B) /\ sample_mean P m (gap P m loss) > 2 * B / INR m.

(* The class-mean classifier. A vector is a function on the coordinates 0, ..., k - 1. *)
Section ClassMeans.
  Context {Z : Type} (k classes m : nat) (phi : Z -> nat -> R) (label : Z -> nat).
  Definition inner (v w : nat -> R) : R := sum (seq 0 k) (fun a => v a * w a).
  (* The inner product of phi z with the weights of class c. *)
  Definition score (s : list Z) (z : Z) (c : nat) : R :=
    sum s (fun x => if label x =? c then inner (phi x) (phi z) else 0) / INR m.
  Definition largest (cs : list nat) (f : nat -> R) : R :=
    match cs with [] => 0 | c :: rest => fold_right (fun d r => Rmax (f d) r) (f c) rest end.
  Definition margin (s : list Z) (z : Z) : R :=
    score s z (label z) - largest (filter (fun c => negb (c =? label z)) (seq 0 classes)) (score s z).
  Definition mistake (s : list Z) (z : Z) : R := if Rle_dec (margin s z) 0 then 1 else 0.
  (* nu is at least the largest eigenvalue of the sample's mean of phi phi'. *)
  Definition above_the_eigenvalues (s : list Z) (nu : R) : Prop :=
    forall v, inner v v <= 1 -> sum s (fun z => inner v (phi z) ^ 2) / INR m <= nu.
End ClassMeans.

Definition ramp (omega u : R) : R := Rmax 0 (Rmin 1 (1 - u / omega)).

Definition allowance_5 (m omega nu delta1 delta2 delta3 : R) : R :=
  sqrt (ln (1 / delta1) / (2 * m))
  + (1 + sqrt (2 * (1 - delta2) / delta2)) * Rmin 1 (sqrt nu + sqrt (2 * ln (1 / delta3) / m)) / (omega * m).

(* book: theorem-5-prime, form (b) *)
Definition Theorem_5_prime_b : Prop :=
  forall Z (P : distribution Z) k classes m phi label omega nu delta1 delta2 delta3,
  (forall z, In z (atoms P)) -> (1 <= m)%nat -> 0 < omega ->
  (forall z, inner k (phi z) (phi z) <= 1) ->
  (forall s, length s = m -> above_the_eigenvalues k m phi s (nu s)) ->
  0 < delta1 -> 0 < delta2 -> 0 < delta3 -> delta1 + delta2 + delta3 < 1 ->
  let error s := mean P (mistake k classes m phi label s) in
  let training s := sum s (fun z => ramp omega (margin k classes m phi label s z - 1 / INR m)) / INR m in
  prob_le P m (fun s => error s - (training s + allowance_5 (INR m) omega (nu s) delta1 delta2 delta3)) 0
    >= 1 - (delta1 + delta2 + delta3).
