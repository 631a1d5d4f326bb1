(* The statement is not vacuous: the book's memoriser meets the hypotheses, and prob_le can be below 1. *)
From LES Require Import Theorem3.

Lemma uniform_nonneg K (z : nat) : 0 <= / INR (S K).
Proof. left. apply Rinv_0_lt_compat, lt_0_INR. lia. Qed.
Lemma uniform_total K : sum (seq 0 (S K)) (fun _ => / INR (S K)) = 1.
Proof. rewrite sum_const, seq_length. field. apply not_0_INR. lia. Qed.
(* K + 1 equally likely cells. *)
Definition uniform K := Build_distribution nat _ _ (uniform_nonneg K) (uniform_total K).
Definition same (x z : nat) : R := if x =? z then 1 else 0.
Definition memoriser m (s : list nat) z := 1 - sum s (fun x => same x z) / INR m.

Lemma same_range x z : 0 <= same x z <= 1. Proof. unfold same. destruct (x =? z); lra. Qed.
Lemma memoriser_H1 m : (1 <= m)%nat -> H1 m (memoriser m) 1.
Proof.
  intros Hm s z Hs. apply lt_0_INR in Hm. unfold memoriser.
  pose proof (sum_nonneg s _ (fun x => proj1 (same_range x z))).
  pose proof (sum_le s _ _ (fun x _ => proj2 (same_range x z))) as U. rewrite sum_const, Hs in U.
  set (c := sum _ _) in *. assert (c / INR m * INR m = c) by (field; lra). split; nra.
Qed.
Lemma memoriser_H2 m : (1 <= m)%nat -> H2 m (memoriser m) (fun s1 s2 => memoriser m (s1 ++ s2)) same 1.
Proof.
  intros Hm. apply lt_0_INR, Rinv_0_lt_compat in Hm. split; [apply same_range|]. intros s1 x s2 z _.
  unfold memoriser. rewrite !sum_app, sum_cons. pose proof (same_range x z). apply Rabs_le. split; nra.
Qed.
Lemma memoriser_B K x : mean (uniform K) (same x) <= / INR (S K).
Proof.
  eapply Rle_trans; [|apply (sum_delta _ x _ (seq_NoDup (S K) 0) (uniform_nonneg K x))].
  apply sum_le. intros z _. unfold same. cbn [mass uniform]. destruct (x =? z); lra.
Qed.
(* The same M_l, beta and B serve at every sample size, as Theorem 3.1 asks. *)
Theorem memoriser_at_every_size : forall K m, (1 <= m)%nat ->
  H1 m (memoriser m) 1 /\
  H2 m (memoriser m) (fun s1 s2 => memoriser m (s1 ++ s2)) same 1 /\
  forall x, mean (uniform K) (same x) <= / INR (S K).
Proof.
  intros K m Hm. split; [now apply memoriser_H1|]. split; [now apply memoriser_H2|apply memoriser_B].
Qed.

Lemma sqrt_le x y : 0 <= y -> x <= y * y -> sqrt x <= y.
Proof. intros. rewrite <- (sqrt_square y) by auto. now apply sqrt_le_1_alt. Qed.

(* With 100 cells and 10,000 draws, the gap is at most 0.016 with probability at least 0.95. *)
Theorem memoriser_bound : let m := (100 * 100)%nat in
  prob_le (uniform 99) m (gap (uniform 99) m (memoriser m)) 0.016 >= 0.95.
Proof.
  intros m. assert (C : INR 100 = 100) by (simpl; lra).
  assert (N : INR m = 10000) by (unfold m; rewrite mult_INR, C; lra).
  assert (Hm : (1 <= m)%nat) by (apply INR_le; rewrite N; simpl; lra). clearbody m.
  pose proof (mean_average (uniform 99)) as A.
  assert (HB : forall x, mean (uniform 99) (same x) <= / 100) by (rewrite <- C; apply memoriser_B).
  replace 0.95 with (1 - (1 / 40 + 1 / 40)) by lra. eapply prob_le_mono.
  - apply (theorem_3 _ _ m _ _ same 1 1 (/ 100) 1 (/ 10) _ _ Hm (memoriser_H1 m Hm) (memoriser_H2 m Hm) HB); try lra.
    + apply (E_upper A). intros. apply same_range.
    + apply sqrt_le; [lra|]. apply (E_upper A). intros x. apply Rle_trans with (mean (uniform 99) (same x)).
      * apply (E_le A). intros z. pose proof (same_range x z). nra.
      * specialize (HB x). lra.
  - unfold bound_3. rewrite N. assert (ln (1 / (1 / 40)) < 9 / 2).
    { rewrite <- (ln_exp (9 / 2)). apply ln_increasing; [lra|].
      replace (9 / 2) with (INR 18 * (1 / 4)) by (simpl; lra).
      rewrite <- (ln_exp (1 / 4)). fold (Rpower (exp (1 / 4)) (INR 18)). rewrite Rpower_pow by apply exp_pos.
      apply Rlt_le_trans with ((1 + 1 / 4) ^ 18); [lra|]. apply pow_incr. split; [lra|apply exp_ineq1_le]. }
    assert (sqrt (ln (1 / (1 / 40)) / (2 * 10000)) <= 0.015) by (apply sqrt_le; lra).
    assert (sqrt (2 * (1 - 1 / 40) / (1 / 40)) <= 9) by (apply sqrt_le; lra). lra.
Qed.

(* With 2 cells and 2 draws the gap is 0 or 1/2, with equal chances, as a hand count gives. *)
Theorem hand_count : prob_le (uniform 1) 2 (gap (uniform 1) 2 (memoriser 2)) (1 / 4) = 1 / 2.
Proof.
  unfold prob_le, gap, memoriser, same. cbn -[Rle_dec INR]. unfold mean. cbn -[Rle_dec INR].
  replace (INR 2) with 2 by (simpl; lra). repeat destruct Rle_dec; lra.
Qed.

(* The errata's first counterexample. With 10 cells and 3 draws every sample has a gap of 7/30 or more, and 2B/m is 1/15. *)
Lemma memoriser_gap K a b c : gap (uniform K) 3 (memoriser 3) [a; b; c] >= 1 / 3 - / INR (S K).
Proof.
  pose proof (mean_average (uniform K)) as A. unfold gap, memoriser. cbn [sum fold_right].
  rewrite (E_sub A), (E_const A), (E_div A), !(E_add A), (E_const A). replace (INR 3) with 3 by (simpl; lra).
  pose proof (memoriser_B K a). pose proof (memoriser_B K b). pose proof (memoriser_B K c).
  change (fun x => same ?a x) with (same a). set (u := uniform K) in *. unfold same at 4 5 6 7 8 9 10 11 12.
  rewrite !Nat.eqb_refl. repeat destruct (_ =? _); lra.
Qed.
Theorem expected_gap_can_exceed_2b_over_m : Expected_gap_can_exceed_2B_over_m.
Proof.
  exists nat, (uniform 9), 3%nat, (memoriser 3), same, (/ INR 10).
  split; [lia|]. split; [apply memoriser_H1; lia|]. split; [apply memoriser_H2; lia|]. split; [apply memoriser_B|].
  apply Rlt_le_trans with (1 / 3 - / INR 10); [simpl; lra|].
  do 3 (apply (E_lower (mean_average (uniform 9))); intros ?). apply Rge_le, memoriser_gap.
Qed.
