// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Ensemble} from "./Ensemble.sol";
import {Membership} from "./Membership.sol";
import {Models} from "./Models.sol";
import {Records} from "./Records.sol";

/// @title One study's ledger on one chain
/// @notice It has no owner and cannot be upgraded. The deployer is the coordinator, and its payment is the pool.
contract Study is Ensemble {
    /// @param founders The hash of the first batch of seats, which covers all the others.
    constructor(
        bytes32 study_,
        bytes32 root_,
        bytes32 founders,
        uint256 minSize_,
        uint256 groups_,
        uint256 minSites_,
        uint256 minHospitals_
    ) payable Records(study_) Membership(founders, minSize_, groups_) Models(root_, minSites_, minHospitals_) {}
}
